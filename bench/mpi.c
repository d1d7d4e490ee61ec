// Times two MPI ranks, and prints the seconds for one operation: bench-mpi KIND BYTES COUNT.
// `pingpong` is half a round trip of Send and Recv, and `put` is a Put and a flush.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void ping_pong(int rank, char* buffer, int size, int count) {
  for (int turn = 0; turn < 2 * count; ++turn) {
    if (turn % 2 == rank) {
      MPI_Send(buffer, size, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD);
    } else {
      MPI_Recv(buffer, size, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
  }
}

// The target waits in the barrier, where an MPI that needs its help gets it.
static void put(int rank, char* buffer, int size, int count, MPI_Win window) {
  if (rank == 0) {
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
    for (int done = 0; done < count; ++done) {
      MPI_Put(buffer, size, MPI_CHAR, 1, 0, size, MPI_CHAR, window);
      MPI_Win_flush(1, window);
    }
    MPI_Win_unlock(1, window);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char** argv) {
  const int size = argc == 4 ? atoi(argv[2]) : 0;
  const int count = argc == 4 ? atoi(argv[3]) : 0;
  if (size < 1 || count < 1 || (strcmp(argv[1], "put") != 0 && strcmp(argv[1], "pingpong") != 0)) {
    fputs("usage: bench-mpi pingpong|put BYTES COUNT\n", stderr);
    return 2;
  }
  const int is_put = strcmp(argv[1], "put") == 0;
  int rank = 0;
  char* buffer = malloc((size_t)size);
  MPI_Win window;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Win_create(buffer, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  memset(buffer, 1, (size_t)size);
  MPI_Barrier(MPI_COMM_WORLD);

  double start = 0;
  for (int is_timed = 0; is_timed < 2; ++is_timed) {
    const int operations = is_timed ? count : count / 10 + 1;
    start = MPI_Wtime();
    is_put ? put(rank, buffer, size, operations, window)
           : ping_pong(rank, buffer, size, operations);
  }
  if (rank == 0) printf("%g\n", (MPI_Wtime() - start) / count / (is_put ? 1 : 2));
  MPI_Win_free(&window);
  MPI_Finalize();
  free(buffer);
  return 0;
}
