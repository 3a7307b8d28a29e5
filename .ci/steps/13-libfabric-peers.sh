# The tests of libfabric's wire protocol build a peer against Debian's libfabric
# 1.17, and also run it on 2.6.
apt_install libfabric-dev
WEFT_TEST_LIBFABRIC2=$(conda_env libfabric2 libfabric=2.6.0)
export WEFT_TEST_LIBFABRIC2
