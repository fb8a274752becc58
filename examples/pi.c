/* Pi by the midpoint rule, with the intervals dealt out among the ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    long intervals = argc > 1 ? atol(argv[1]) : 1000;
    double part = 0, whole = 0;
    for (long i = rank; i < intervals; i += size) {
        double x = (i + 0.5) / intervals;
        part += 4 / (1 + x * x) / intervals;
    }
    MPI_Reduce(&part, &whole, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%.12f from %d ranks\n", whole, size);
    return MPI_Finalize();
}
