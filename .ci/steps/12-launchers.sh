# Jobs start under MPICH's mpiexec, and arm64's reductions run under emulation.
apt_install mpich qemu-user
