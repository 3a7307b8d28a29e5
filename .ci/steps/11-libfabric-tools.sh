# The command's tests compare it with fi_info, fi_pingpong and fi_strerror.
apt_install libfabric-bin
