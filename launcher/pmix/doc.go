// Package pmix lets weft.Join find the other ranks through PMIx, as Open MPI's mpirun,
// prterun and srun --mpi=pmix provide it. Import it for that effect:
//
//	import _ "github.com/weft/weft/launcher/pmix"
//
// It loads the system's libpmix.so.2 when a launcher offers PMIx, and not otherwise. It needs
// no cgo, but makes the program depend on the system's loader. It has an effect on Linux
// alone, on amd64 and arm64.
//
// A program without this import still starts under such a launcher if all its ranks are on one
// host, or if the weft command is on the PATH of every host, to load the library for it.
package pmix
