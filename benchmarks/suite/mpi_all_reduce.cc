// Prints the microseconds of an in-place float32 MPI_Allreduce for each size in bytes that it is
// given, timed as mycoll's bench would.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <span>
#include <string>
#include <vector>

namespace {

double seconds_for(std::vector<float>& data, int calls) {
  const auto call = [&] {
    MPI_Allreduce(MPI_IN_PLACE, data.data(), static_cast<int>(data.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  };
  MPI_Barrier(MPI_COMM_WORLD);
  call();
  const double began = MPI_Wtime();
  for (int i = 0; i < calls; ++i) call();
  double seconds = (MPI_Wtime() - began) / calls;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (const char* size : std::span(argv, argc).subspan(1)) {
    std::vector<float> data(std::stoul(size) / sizeof(float));
    const auto calls = static_cast<int>(std::clamp(0.03 / seconds_for(data, 1), 2.0, 200.0));
    std::array<double, 5> times{};
    for (double& time : times) time = seconds_for(data, calls);
    std::ranges::sort(times);
    if (rank == 0) std::printf("%f\n", times[times.size() / 2] * 1e6);
  }
  MPI_Finalize();
}
