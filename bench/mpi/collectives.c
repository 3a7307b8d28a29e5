// The loops of `weft perf allreduce|bcast|allgather|reducescatter|alltoall|barrier`, on MPI.
//
//     collectives SECONDS TEST SIZE [TEST SIZE]...
//
// A SIZE is the bytes of the vector, or of one rank's block. For each pair, it makes calls for
// about SECONDS, and prints the mean time of one on the slowest rank, in microseconds.
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum test { ALLREDUCE, BCAST, ALLGATHER, REDUCESCATTER, ALLTOALL, BARRIER, TESTS };
static const char *const names[TESTS] = {"allreduce", "bcast", "allgather", "reducescatter", "alltoall", "barrier"};

static int ranks;

static void loop(enum test test, double *in, double *out, int count, long iterations) {
	for (long i = 0; i < iterations; i++) {
		switch (test) {
		case ALLREDUCE:
			MPI_Allreduce(in, out, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
			break;
		case BCAST: // the root moves on, so that it cannot run ahead
			MPI_Bcast(out, count, MPI_DOUBLE, (int)(i % ranks), MPI_COMM_WORLD);
			break;
		case ALLGATHER:
			MPI_Allgather(in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, MPI_COMM_WORLD);
			break;
		case REDUCESCATTER:
			MPI_Reduce_scatter_block(in, out, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
			break;
		case ALLTOALL:
			MPI_Alltoall(in, count, MPI_DOUBLE, out, count, MPI_DOUBLE, MPI_COMM_WORLD);
			break;
		default:
			MPI_Barrier(MPI_COMM_WORLD);
		}
	}
}

static double *filled(size_t count, double value) {
	double *v = malloc((count + 1) * sizeof *v);
	if (!v) {
		perror("collectives");
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
	for (size_t i = 0; i < count; i++)
		v[i] = value;
	return v;
}

// pin gives each rank a CPU if there is one for each, as `weft perf` does.
static void pin(int rank) {
	cpu_set_t allowed, one;
	if (sched_getaffinity(0, sizeof allowed, &allowed) || CPU_COUNT(&allowed) < ranks)
		return;
	CPU_ZERO(&one);
	for (int cpu = 0; !CPU_COUNT(&one); cpu++)
		if (CPU_ISSET(cpu, &allowed) && rank-- == 0)
			CPU_SET(cpu, &one);
	if (sched_setaffinity(0, sizeof one, &one)) {
		perror("collectives");
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

static double timed(enum test test, double *in, double *out, int count, long iterations) {
	MPI_Barrier(MPI_COMM_WORLD);
	double start = MPI_Wtime();
	loop(test, in, out, count, iterations);
	double mine = MPI_Wtime() - start, slowest;
	MPI_Allreduce(&mine, &slowest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	return slowest;
}

static enum test named(const char *name) {
	enum test test = 0;
	while (test < TESTS && strcmp(name, names[test]))
		test++;
	return test;
}

int main(int argc, char **argv) {
	int rank, good = argc >= 4 && argc % 2 == 0 && atof(argv[1]) > 0;
	for (int i = 2; good && i < argc; i += 2)
		good = named(argv[i]) != TESTS && atol(argv[i + 1]) >= 0;
	if (!good) {
		fputs("usage: collectives SECONDS allreduce|bcast|allgather|reducescatter|alltoall|barrier SIZE...\n", stderr);
		return 2;
	}
	double duration = atof(argv[1]);

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	pin(rank);
	for (int i = 2; i < argc; i += 2) {
		enum test test = named(argv[i]);
		int count = (int)(atol(argv[i + 1]) / (long)sizeof(double));
		double *in = filled((size_t)count * (test == ALLTOALL || test == REDUCESCATTER ? ranks : 1), rank + 1);
		double *out = filled((size_t)count * (test == ALLTOALL || test == ALLGATHER ? ranks : 1), rank + 1);
		long iterations = 0;
		timed(test, in, out, count, 2);
		for (long n = 2; !iterations; n *= 4) {
			double seconds = timed(test, in, out, count, n);
			if (seconds >= duration / 16)
				iterations = (long)((double)n * duration / seconds) + 1;
		}
		if (iterations < 3)
			iterations = 3;
		double seconds = timed(test, in, out, count, iterations);
		if (rank == 0)
			printf("%.4f\n", seconds * 1e6 / (double)iterations);
		free(in);
		free(out);
	}
	MPI_Finalize();
	return 0;
}
