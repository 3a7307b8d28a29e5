# The fault suite builds networks in namespaces, and drops their packets.
apt_install iproute2 nftables util-linux
