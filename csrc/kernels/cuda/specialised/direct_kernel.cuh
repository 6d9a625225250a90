#pragma once

#include "kernels/cuda/specialised/direct_worker.cuh"
#include "kernels/cuda/specialised/dispatch.cuh"

namespace mycoll::device {

// The specialised kernel for one shape of direct plan, protocol (Cell) and compiled group size.
template <class Format, class Cell, uint32_t kRanks, DirectShape kShape>
__global__ void __launch_bounds__(kBlockThreads, 1)
    run_direct(const __grid_constant__ DirectLaunch launch) {
  DirectWorker<Format, Cell, kRanks> worker(launch);
  await_previous_kernel();
  if (worker_number() >= launch.header.workers_per_row || was_done_by_zero_copy(launch.header))
    return;
  const BusyClock clock(launch.header);
  if (!worker.template run<kShape>()) return await_exit_permission(launch.header);
  clock.stop();
}

template <class Cell, DirectShape kShape>
const void* direct_reduction_for(Dtype dtype, int ranks) {
  return by_format_and_ranks(dtype, ranks, [](auto format, auto compiled) {
    return reinterpret_cast<const void*>(
        run_direct<decltype(format), Cell, decltype(compiled)::value, kShape>);
  });
}

// The instance of run_direct for a call, or null if there is none.
template <class Cell>
const void* direct_kernel(DirectShape shape, Dtype dtype, int ranks) {
  if (!has_specialised_kernels(dtype, ranks)) return nullptr;
  switch (shape) {
    case DirectShape::kOneShotAllReduce:
      return direct_reduction_for<Cell, DirectShape::kOneShotAllReduce>(dtype, ranks);
    case DirectShape::kTwoShotAllReduce:
      return direct_reduction_for<Cell, DirectShape::kTwoShotAllReduce>(dtype, ranks);
    case DirectShape::kReduceScatter:
      return direct_reduction_for<Cell, DirectShape::kReduceScatter>(dtype, ranks);
    default:
      if (dtype != Dtype::kOpaque) return nullptr;
      return by_ranks(ranks, [](auto compiled) {
        return reinterpret_cast<const void*>(
            run_direct<void, Cell, decltype(compiled)::value, DirectShape::kExchange>);
      });
  }
}

}  // namespace mycoll::device
