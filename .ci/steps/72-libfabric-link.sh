# The link over libfabric, on release 2.6; the tests have run it on Debian's 1.17.
# With WEFT_CI_ALL=1, also over libfabric's verbs in the emulated guest.
LD_LIBRARY_PATH=$WEFT_TEST_LIBFABRIC2/lib WEFT_TEST_LIBFABRIC=tcp,shm \
	go test -count 1 -run '^TestLink$|^TestPeers|^TestProviders|^TestWefts|^TestLarge|^TestNothingLands|^TestAPeerThatHalts|^TestARegionIsReadOnlyWhereThatIsSafe$' ./provider/libfabric ./internal/link/libfabric/...
# The link does not use the reads of 1.17's tcp, so they are cancelled here.
LD_LIBRARY_PATH=$WEFT_TEST_LIBFABRIC2/lib WEFT_TEST_LONG=1 go test -count 1 -run '^TestLongCancels' ./provider/libfabric

# The fault suite, over 1.17's tcp and 2.6's shm, and with WEFT_CI_ALL=1 over the other two.
# It leaves out what provider/libfabric/doc.go lists as limits:
# encryption, the provider's own descriptors and memory, and opening it within a second.
limits='Certificate|AdmitDecides|WhatWasProved|BeyondLoopback|SecretHides|SignalsAndChildren|EightMebibytes|CloseReportsSends'
api=weft
[[ -z ${WEFT_CI_ALL:-} ]] || api='weft|ofi'
faults() {
	WEFT_TEST_LIBFABRIC=$1 go test -count 1 -run "${2:-}/^($api|libfabric:$1)\$/^libfabric:$1\$" -skip "$limits" ./internal/testing/faulttest
}
faults tcp
LD_LIBRARY_PATH=$WEFT_TEST_LIBFABRIC2/lib faults shm
if [[ -n ${WEFT_CI_ALL:-} ]]; then
	faults shm
	LD_LIBRARY_PATH=$WEFT_TEST_LIBFABRIC2/lib faults tcp
else
	LD_LIBRARY_PATH=$WEFT_TEST_LIBFABRIC2/lib faults tcp ACancelledAccess
fi

[[ -n ${WEFT_CI_ALL:-} && $(uname -m) == x86_64 ]] || return 0
tests=$(mktemp -d)
trap 'rm -rf "$tests"' EXIT
go test -c -o "$tests/provider.test" ./provider/libfabric
go test -c -o "$tests/link.test" ./internal/link/libfabric
vm=$PWD/.ci/rdma-vm
cd "$tests" || exit
WEFT_TEST_LONG=1 WEFT_PEER_TIMEOUT=50s FI_UNIVERSE_SIZE=16 \
	WEFT_TEST_LIBFABRIC=verbs RDMA_VM_TIMEOUT=1800 "$vm" sh -ec \
	'./link.test -test.run "^TestLink$|^TestLarge"; ./provider.test -test.run "^TestPeers|^TestLarge|^TestLongConformance"'
