# The vector code that this machine cannot run, and the build without any.
GOARCH=arm64 go test -exec qemu-aarch64 ./internal/collective/reduce
go test -tags purego ./internal/collective/reduce
