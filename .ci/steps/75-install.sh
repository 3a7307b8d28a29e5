# Weft installs from outside the checkout. The plug-in's step has warmed the build cache.
apt_install git libfabric-dev libfabric-bin pkgconf python3-dev
.ci/check-install
