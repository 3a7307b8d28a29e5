# The headers that internal/rdma's layouts are checked against.
apt_install librdmacm-dev
