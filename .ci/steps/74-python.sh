# The C interface, the Python package and the back end for PyTorch. The plug-in's step has warmed the build cache.
apt_install git pkgconf
python=$(conda_env python python=3.12 numpy pytorch-cpu nomkl pytest ruff mypy pip setuptools)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CGO_ENABLED=1 PYTHONPATH=$work/site OMP_NUM_THREADS=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
# Only these, so that the environment's other tools do not hide the system's.
mkdir "$work/bin"
ln -s "$python"/bin/{python3,pip,pytest,ruff,mypy,torchrun} "$work/bin"
export PATH=$work/bin:$PATH

(
	mapfile -t scripts < <(git grep -l '^#!/usr/bin/env python3' bench/peers bench/mpi) # their names have no suffix
	ruff check --config python/pyproject.toml . "${scripts[@]}"
	ruff format --check --config python/pyproject.toml python examples bench "${scripts[@]}"
	for script in "${scripts[@]}"; do # each is a program, and so has the same module name
		MYPYPATH=bench/peers mypy --strict --cache-dir "$WEFT_CI_CACHE/mypy" "$script"
	done
	lint --build-tags libweft ./internal/capi ./cmd/libweft
	cd python
	mypy --cache-dir "$WEFT_CI_CACHE/mypy"
) &
static=$!

cmd/libweft/install "$work"
# shellcheck disable=SC2046
cc -Wall -Wextra -Werror -pthread cmd/libweft/testdata/calls.c $(pkg-config --cflags --libs "$work/lib/pkgconfig/weft.pc") -o "$work/calls"
"$work/calls"

wheel=$(CFLAGS=-Werror python3 python/build_wheel.py "$work" "$work/lib/libweft.so")
pip install -q --no-index --target "$work/site" "$wheel"
pytest -q -p no:cacheprovider python/tests
wait "$static"

.ci/check-python-install "$wheel" &
installs=$!
go run ./internal/tools/doccheck README.md docs/python.md docs/c.md
wait "$installs"

# The one wheel also serves the oldest and the newest Python.
for version in ${WEFT_CI_ALL:+3.11 3.14}; do
	"$(conda_env "python$version" "python=$version" numpy nomkl pytest)/bin/pytest" -q -p no:cacheprovider \
		python/tests/test_{messages,memory,lifetime,group,device}.py
done
