#pragma once

#include "kernels/direct_worker.cuh"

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

template <class Format, class Cell, Shape kShape>
const void* direct_kernel_for(int ranks) {
  if (compiled_ranks(ranks) == 2)
    return reinterpret_cast<const void*>(run_direct<Format, Cell, 2, kShape>);
  if (compiled_ranks(ranks) == 4)
    return reinterpret_cast<const void*>(run_direct<Format, Cell, 4, kShape>);
  return reinterpret_cast<const void*>(run_direct<Format, Cell, kMostRanksSpecialised, kShape>);
}

template <class Cell, Shape kShape>
const void* direct_reduction_for(Dtype dtype, int ranks) {
  if (dtype == Dtype::kFloat32)
    return direct_kernel_for<FormatOf<Dtype::kFloat32>, Cell, kShape>(ranks);
  if (dtype == Dtype::kFloat16)
    return direct_kernel_for<FormatOf<Dtype::kFloat16>, Cell, kShape>(ranks);
  if (dtype == Dtype::kBfloat16)
    return direct_kernel_for<FormatOf<Dtype::kBfloat16>, Cell, kShape>(ranks);
  return nullptr;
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
      return dtype == Dtype::kOpaque ? direct_kernel_for<void, Cell, Shape::kExchange>(ranks)
                                     : nullptr;
  }
}

}  // namespace mycoll::device
