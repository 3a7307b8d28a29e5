# The fault suite builds networks in namespaces, and drops their packets. weft perf flows runs beside iperf3.
apt_install iproute2 nftables util-linux iperf3
