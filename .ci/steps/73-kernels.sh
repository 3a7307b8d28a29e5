# No GPU is at hand, so NVIDIA's assembler checks the kernels, for the oldest device and two
# recent ones, and its header checks the signatures of the stand-in driver.
[[ $(uname -m) == x86_64 ]] || return 0
cuda=$(conda_env cuda cuda-version=12.9 cuda-nvcc-tools cuda-cudart-dev)
for device in sm_50 sm_90 sm_100; do
	"$cuda/bin/ptxas" --warning-as-error -arch "$device" -o /dev/null hmem/cuda/kernels.ptx
done
cat internal/testing/standin/testdata/{libcuda,ptx}.c |
	cc -fsyntax-only -Wall -Werror -D_GNU_SOURCE -include "$cuda/targets/x86_64-linux/include/cuda.h" -x c -

# The benchmarks that a GPU would run, once each on the stand-in.
go test -run '^$' -bench 'Transfer/shm/./131072|Scatter|OverTCP' -benchtime 1x ./hmem/cuda
