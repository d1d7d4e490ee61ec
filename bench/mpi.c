// Times two MPI ranks, and prints the seconds for one operation: bench-mpi KIND BYTES COUNT.
// `pingpong` is half a round trip of Send and Recv, `stream` one of many Isends in flight, and
// `allreduce` a sum of doubles. `put` and `accumulate` are each followed by a flush.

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

static void stream(int rank, char* buffer, int size, int count) {
  enum { window = 64 };
  MPI_Request requests[window];
  for (int done = 0; done < count; done += window) {
    const int batch = count - done < window ? count - done : window;
    for (int index = 0; index < batch; ++index) {
      if (rank == 0) {
        MPI_Isend(buffer, size, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &requests[index]);
      } else {
        MPI_Irecv(buffer, size, MPI_CHAR, 0, 0, MPI_COMM_WORLD, &requests[index]);
      }
    }
    MPI_Waitall(batch, requests, MPI_STATUSES_IGNORE);
  }
  MPI_Barrier(MPI_COMM_WORLD);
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

static void all_reduce(char* buffer, int size, int count) {
  for (int done = 0; done < count; ++done) {
    MPI_Allreduce(MPI_IN_PLACE, buffer, size / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
}

// The target computes. Over TCP nothing would happen unless it called MPI, so it does once a
// millisecond.
static void accumulate(int rank, char* buffer, int size, int count, MPI_Win window) {
  if (rank == 0) {
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
    for (int done = 0; done < count; ++done) {
      MPI_Accumulate(buffer, size / 8, MPI_DOUBLE, 1, 0, size / 8, MPI_DOUBLE, MPI_SUM, window);
      MPI_Win_flush(1, window);
    }
    MPI_Win_unlock(1, window);
  }
  MPI_Request barrier = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
  for (int is_over = 0; !is_over; MPI_Test(&barrier, &is_over, MPI_STATUS_IGNORE)) {
    for (const double end = MPI_Wtime() + 1e-3; rank == 1 && MPI_Wtime() < end;) continue;
  }
}

int main(int argc, char** argv) {
  const int size = argc == 4 ? atoi(argv[2]) : 0;
  const int count = argc == 4 ? atoi(argv[3]) : 0;
  const char* kind = argc == 4 ? argv[1] : "";
  const int is_put = strcmp(kind, "put") == 0;
  const int is_ping_pong = strcmp(kind, "pingpong") == 0;
  const int is_reduce = strcmp(kind, "allreduce") == 0;
  const int is_accumulate = strcmp(kind, "accumulate") == 0;
  if (size < 1 || count < 1 ||
      !(is_put || is_ping_pong || is_reduce || is_accumulate || strcmp(kind, "stream") == 0)) {
    fputs("usage: bench-mpi pingpong|stream|allreduce|put|accumulate BYTES COUNT\n", stderr);
    return 2;
  }
  int rank = 0;
  char* buffer = malloc((size_t)size);
  MPI_Win window = MPI_WIN_NULL;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (is_put) MPI_Win_create(buffer, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  void* target = NULL;
  if (is_accumulate) MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &target, &window);
  memset(buffer, is_reduce || is_accumulate ? 0 : 1, (size_t)size);
  MPI_Barrier(MPI_COMM_WORLD);

  double start = 0;
  for (int is_timed = 0; is_timed < 2; ++is_timed) {
    const int operations = is_timed ? count : count / 10 + 1;
    start = MPI_Wtime();
    if (is_put) {
      put(rank, buffer, size, operations, window);
    } else if (is_accumulate) {
      accumulate(rank, buffer, size, operations, window);
    } else if (is_reduce) {
      all_reduce(buffer, size, operations);
    } else {
      (is_ping_pong ? ping_pong : stream)(rank, buffer, size, operations);
    }
  }
  if (rank == 0) printf("%g\n", (MPI_Wtime() - start) / count / (is_ping_pong ? 2 : 1));
  if (window != MPI_WIN_NULL) MPI_Win_free(&window);
  MPI_Finalize();
  free(buffer);
  return 0;
}
