// An MPI program that checks every result: point-to-point, probes, one-sided
// operations and collectives. It needs at least two ranks.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(ok) do { if (!(ok)) { fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #ok); MPI_Abort(MPI_COMM_WORLD, 1); } } while (0)

enum { MOST = 1 << 20 };
static const int counts[] = {0, 1, 100, 1024, 1025, 20000, MOST};
enum { COUNTS = sizeof counts / sizeof *counts };
static int rank, size, left, right, out[MOST], in[MOST];

static int word(int from, int at) { return from * 7000003 + at; }

static void check_received(int from, int count, MPI_Status *status)
{
	int got;
	MPI_Get_count(status, MPI_INT, &got);
	CHECK(got == count && status->MPI_SOURCE == from);
	for (int i = 0; i < count; i++) {
		CHECK(in[i] == word(from, i));
		in[i] = -1;
	}
}

static void point_to_point(void)
{
	MPI_Request request;
	MPI_Status status;
	for (int c = 0; c < COUNTS; c++) {
		MPI_Sendrecv(out, counts[c], MPI_INT, right, c, in, MOST, MPI_INT, left, c, MPI_COMM_WORLD, &status);
		check_received(left, counts[c], &status);
		MPI_Issend(out, counts[c], MPI_INT, left, c, MPI_COMM_WORLD, &request);
		MPI_Recv(in, MOST, MPI_INT, MPI_ANY_SOURCE, c, MPI_COMM_WORLD, &status);
		check_received(right, counts[c], &status);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	}

	MPI_Datatype evens;
	MPI_Type_vector(5000, 1, 2, MPI_INT, &evens);
	MPI_Type_commit(&evens);
	MPI_Sendrecv(out, 1, evens, right, 50, in, 5000, MPI_INT, left, 50, MPI_COMM_WORLD, &status);
	for (int i = 0; i < 5000; i++)
		CHECK(in[i] == word(left, 2 * i));
	MPI_Type_free(&evens);

	int cancelled;
	MPI_Irecv(in, 1, MPI_INT, left, 51, MPI_COMM_WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	CHECK(cancelled);
	MPI_Barrier(MPI_COMM_WORLD);
}

static void probes(void)
{
	MPI_Request request;
	MPI_Status status;
	MPI_Message message;
	int found, count;
	MPI_Iprobe(MPI_ANY_SOURCE, 99, MPI_COMM_WORLD, &found, &status);
	CHECK(!found);
	for (int c = 0; c < COUNTS; c++) {
		MPI_Isend(out, counts[c], MPI_INT, right, c, MPI_COMM_WORLD, &request);
		MPI_Probe(left, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
		MPI_Get_count(&status, MPI_INT, &count);
		CHECK(count == counts[c] && status.MPI_TAG == c);
		MPI_Mprobe(MPI_ANY_SOURCE, c, MPI_COMM_WORLD, &message, &status);
		MPI_Iprobe(left, c, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
		CHECK(!found);
		MPI_Mrecv(in, count, MPI_INT, &message, &status);
		check_received(left, count, &status);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	}
}

static void one_sided(void)
{
	enum { LENGTH = 100000, SUM = LENGTH, TICKET, WINNER, CELLS };
	int *cells = calloc(CELLS, sizeof *cells), one = 1, zero = 0, me = rank + 1, ticket, before, total;
	MPI_Win window;
	MPI_Win_create(cells, CELLS * sizeof *cells, sizeof *cells, MPI_INFO_NULL, MPI_COMM_WORLD, &window);

	MPI_Win_fence(0, window);
	MPI_Put(out, LENGTH, MPI_INT, right, 0, LENGTH, MPI_INT, window);
	MPI_Accumulate(&me, 1, MPI_INT, 0, SUM, 1, MPI_INT, MPI_SUM, window);
	MPI_Win_fence(0, window);
	CHECK(rank != 0 || cells[SUM] == size * (size + 1) / 2);
	MPI_Get(in, LENGTH, MPI_INT, right, 0, LENGTH, MPI_INT, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	for (int i = 0; i < LENGTH; i++)
		CHECK(cells[i] == word(left, i) && in[i] == out[i]);

	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
	MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, TICKET, MPI_SUM, window);
	MPI_Compare_and_swap(&me, &zero, &before, MPI_INT, 0, WINNER, window);
	MPI_Win_unlock(0, window);
	MPI_Allreduce(&ticket, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	CHECK(total == size * (size - 1) / 2);
	int won = before == 0;
	MPI_Allreduce(&won, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	CHECK(total == 1);
	MPI_Win_free(&window);
	free(cells);
}

static void collectives(void)
{
	enum { EACH = 30000 };
	MPI_Bcast(rank == 1 ? out : in, MOST, MPI_INT, 1, MPI_COMM_WORLD);
	for (int i = 0; rank != 1 && i < MOST; i++)
		CHECK(in[i] == word(1, i));
	MPI_Allreduce(out, in, EACH, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
	for (int i = 0; i < EACH; i++)
		CHECK(in[i] == word(size - 1, i));
	MPI_Alltoall(out, EACH, MPI_INT, in, EACH, MPI_INT, MPI_COMM_WORLD);
	for (int i = 0; i < EACH * size; i++)
		CHECK(in[i] == word(i / EACH, rank * EACH + i % EACH));

	MPI_Comm half;
	MPI_Request request;
	MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
	MPI_Iallgather(&rank, 1, MPI_INT, in, 1, MPI_INT, half, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	for (int member = rank % 2; member < size; member += 2)
		CHECK(in[member / 2] == member);
	MPI_Comm_free(&half);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	CHECK(size >= 2 && size <= 32);
	left = (rank + size - 1) % size;
	right = (rank + 1) % size;
	for (int i = 0; i < MOST; i++)
		out[i] = word(rank, i);

	point_to_point();
	probes();
	one_sided();
	collectives();

	MPI_Finalize();
	if (rank == 0)
		puts("all checks passed");
	return 0;
}
