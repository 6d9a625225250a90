#pragma once

#include "kernels/cuda/specialised/direct_worker.cuh"
#include "kernels/cuda/specialised/dispatch.cuh"

namespace mycoll::device {

template <class Format, class Cell, uint32_t kRanks, Shape kShape>
__global__ void __launch_bounds__(kBlockThreads, 1)
    run_direct(const __grid_constant__ DirectLaunch launch) {
  DirectWorker<Format, Cell, kRanks> worker(launch);
  await_previous_kernel();
  if (worker_number() >= launch.header.workers_per_row || is_superfluous(launch.header)) return;
  const BusyClock clock(launch.header);
  if (!worker.template run<kShape>()) return await_leave_to_end(launch.header);
  clock.stop();
}

template <class Cell, Shape kShape>
const void* direct_reduction_for(Dtype dtype, int ranks) {
  return by_format_and_ranks(dtype, ranks, [](auto format, auto compiled) {
    return reinterpret_cast<const void*>(
        run_direct<decltype(format), Cell, decltype(compiled)::value, kShape>);
  });
}

template <class Cell>
const void* direct_kernel(Shape shape, Dtype dtype, int ranks) {
  if (!has_specialised_kernels(dtype, ranks)) return nullptr;
  switch (shape) {
    case Shape::kOneShotAllReduce:
      return direct_reduction_for<Cell, Shape::kOneShotAllReduce>(dtype, ranks);
    case Shape::kTwoShotAllReduce:
      return direct_reduction_for<Cell, Shape::kTwoShotAllReduce>(dtype, ranks);
    case Shape::kReduceScatter:
      return direct_reduction_for<Cell, Shape::kReduceScatter>(dtype, ranks);
    default:
      if (dtype != Dtype::kOpaque) return nullptr;
      return by_ranks(ranks, [](auto compiled) {
        return reinterpret_cast<const void*>(
            run_direct<void, Cell, decltype(compiled)::value, Shape::kExchange>);
      });
  }
}

}  // namespace mycoll::device
