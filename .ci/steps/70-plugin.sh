# The plug-in for libfabric, under its tools and two MPIs. It alone needs cgo.
apt_install libfabric-dev libfabric-bin openmpi-bin hpcc
WEFT_TEST_MPICH=$(conda_env mpich mpich=5.0.2 libfabric=2.6.0)
export WEFT_TEST_MPICH CGO_ENABLED=1
go vet -tags plugin ./cmd/libweft-fi
lint --build-tags plugin ./cmd/libweft-fi
go test -tags plugin ./cmd/libweft-fi
PATH=$WEFT_TEST_MPICH/bin:$PATH MPICH_CC=gcc LD_RUN_PATH=$WEFT_TEST_MPICH/lib go run ./internal/tools/doccheck docs/plugin.md

# The plug-in over verbs, in the emulated guest.
[[ -n ${WEFT_CI_ALL:-} && $(uname -m) == x86_64 ]] || return 0
built=$(mktemp -d)
trap 'rm -rf "$built"' EXIT
go build -tags plugin -buildmode=c-shared -o "$built/libweft-fi.so" ./cmd/libweft-fi
go test -c -tags plugin -o "$built/tests" ./cmd/libweft-fi
FI_PROVIDER_PATH=$built .ci/rdma-vm "$built/tests" -test.run Verbs
