// collectives_mpi KIND FLOATS TRIPS: the peer of collectives.py. Prints the seconds of one trip.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void trip(const char* kind, const float* from, float* to, int floats, int ranks) {
  const int chunk = floats / ranks;
  if (strcmp(kind, "all_reduce") == 0) {
    MPI_Allreduce(from, to, floats, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  } else if (strcmp(kind, "all_gather") == 0) {
    MPI_Allgather(from, chunk, MPI_FLOAT, to, chunk, MPI_FLOAT, MPI_COMM_WORLD);
  } else if (strcmp(kind, "reduce_scatter") == 0) {
    MPI_Reduce_scatter_block(from, to, chunk, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  } else {
    MPI_Alltoall(from, chunk, MPI_FLOAT, to, chunk, MPI_FLOAT, MPI_COMM_WORLD);
  }
}

int main(int count, char** arguments) {
  MPI_Init(&count, &arguments);
  const char* kind = arguments[1];
  const int floats = atoi(arguments[2]);
  const int trips = atoi(arguments[3]);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  float* from = malloc(floats * sizeof(float));
  float* to = calloc(floats, sizeof(float));
  for (int i = 0; i < floats; ++i) from[i] = (float)(rank + 1);

  double start = 0;
  for (int i = -trips; i < trips; ++i) {  // the first half warms up
    if (i == 0) MPI_Barrier(MPI_COMM_WORLD), start = MPI_Wtime();
    trip(kind, from, to, floats, ranks);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  const double seconds = (MPI_Wtime() - start) / trips;

  const int is_right = strstr(kind, "reduce") != NULL ? 2 * to[0] == (float)(ranks * (ranks + 1))
                                                      : to[floats - 1] == (float)ranks;
  if (rank == 0) printf("%.9f\n", seconds);
  free(from);
  free(to);
  MPI_Finalize();
  return !is_right;
}
