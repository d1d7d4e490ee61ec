// Point-to-point, collective and one-sided MPI, with every result checked: mpi [MODE].
// With `die`, rank 1 is killed while the others wait for it. `one-sided` leaves the rest out, and
// `pause FILE` waits half way until that exists.

#include <mpi.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

enum { longest = 1 << 17, most_ranks = 16, block = 1 << 13 };

static int rank;
static int size;
static int left;
static int right;

static int pattern(int owner, int index) { return owner * 1000003 + index; }

static void fill(int* values, int count, int owner) {
  for (int index = 0; index < count; ++index) values[index] = pattern(owner, index);
}

static void check_pattern(const int* values, int count, int owner) {
  for (int index = 0; index < count; ++index) CHECK(values[index] == pattern(owner, index));
}

// Short, eager and rendezvous sizes.
static void pass_round_a_ring(int* mine, int* theirs) {
  const int counts[] = {0, 1, 1000, longest};
  fill(mine, longest, rank);
  for (int step = 0; step < 4; ++step) {
    MPI_Status status;
    int received = -1;
    MPI_Sendrecv(mine, counts[step], MPI_INT, right, step, theirs, longest, MPI_INT, MPI_ANY_SOURCE,
                 step, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &received);
    CHECK(status.MPI_SOURCE == left && received == counts[step]);
    check_pattern(theirs, received, left);
  }
}

static void run_collectives(int* mine, int* theirs) {
  fill(theirs, block, rank);
  MPI_Bcast(theirs, block, MPI_INT, size - 1, MPI_COMM_WORLD);
  check_pattern(theirs, block, size - 1);

  MPI_Allreduce(mine, theirs, block, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  check_pattern(theirs, block, size - 1);

  MPI_Alltoall(mine, 1, MPI_INT, theirs, 1, MPI_INT, MPI_COMM_WORLD);
  for (int other = 0; other < size; ++other) CHECK(theirs[other] == pattern(other, rank));
}

// What each rank shows in its window.
struct Exposed {
  int to_get[block];
  int to_put[block];
  long sum;
  long tickets;
};
#define AT(field) ((MPI_Aint)offsetof(struct Exposed, field))

static void put_and_get(MPI_Win window, const int* mine, int* theirs) {
  MPI_Put(mine, block, MPI_INT, right, AT(to_put), block, MPI_INT, window);
  MPI_Get(theirs, block, MPI_INT, right, AT(to_get), block, MPI_INT, window);
}

static void add_at_rank_0(MPI_Win window, long* ticket) {
  static const long one = 1;
  static long share;
  share = rank + 1;
  MPI_Accumulate(&share, 1, MPI_LONG, 0, AT(sum), 1, MPI_LONG, MPI_SUM, window);
  MPI_Fetch_and_op(&one, ticket, MPI_LONG, 0, AT(tickets), MPI_SUM, window);
}

// Of the first round or the second. It also clears what the next must write again.
static void check_accesses(struct Exposed* exposed, int* theirs, long ticket, int round) {
  check_pattern(exposed->to_put, block, left);
  check_pattern(theirs, block, -right - 1);
  if (rank == 0) CHECK(exposed->sum == (long)round * size * (size + 1) / 2);
  memset(exposed->to_put, 0, sizeof exposed->to_put);
  memset(theirs, 0, block * sizeof *theirs);

  long drawn = 1L << ticket;
  MPI_Allreduce(MPI_IN_PLACE, &drawn, 1, MPI_LONG, MPI_BOR, MPI_COMM_WORLD);
  CHECK(drawn == ((1L << size) - 1) << (round - 1) * size);
}

static void run_one_sided(const int* mine, int* theirs) {
  struct Exposed* exposed = calloc(1, sizeof *exposed);
  long ticket = -1;
  MPI_Win window;
  fill(exposed->to_get, block, -rank - 1);
  MPI_Win_create(exposed, sizeof *exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);

  MPI_Win_fence(0, window);
  put_and_get(window, mine, theirs);
  add_at_rank_0(window, &ticket);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  check_accesses(exposed, theirs, ticket, 1);

  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window);
  put_and_get(window, mine, theirs);
  MPI_Win_unlock(right, window);
  MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
  add_at_rank_0(window, &ticket);
  MPI_Win_unlock(0, window);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
  check_accesses(exposed, theirs, ticket, 2);
  MPI_Win_unlock(rank, window);

  MPI_Win_free(&window);
  free(exposed);
}

int main(int argc, char** argv) {
  static int mine[longest];
  static int theirs[longest];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  CHECK(size <= most_ranks);
  left = (rank + size - 1) % size;
  right = (rank + 1) % size;

  const char* mode = argc > 1 ? argv[1] : "";
  if (strcmp(mode, "one-sided") != 0) {
    pass_round_a_ring(mine, theirs);
    if (strcmp(mode, "die") == 0 && rank == 1) raise(SIGKILL);
    if (strcmp(mode, "pause") == 0) {
      MPI_Barrier(MPI_COMM_WORLD);
      fprintf(stderr, "rank %d is waiting\n", rank);
      for (int turn = 0; turn < 3000 && access(argv[2], F_OK) != 0; ++turn) usleep(10000);
    }
    run_collectives(mine, theirs);
  }
  fill(mine, block, rank);
  run_one_sided(mine, theirs);
  MPI_Finalize();
  printf("rank %d of %d is right\n", rank, size);
  return 0;
}
