#pragma once

#include "kernels/cuda/specialised/direct_worker.cuh"
#include "kernels/cuda/specialised/dispatch.cuh"

namespace mycoll::device {

// The specialised kernel for one shape of direct plan, protocol (Cell) and compiled group size.
template <class Format, class Cell, uint32_t kRanks, DirectShape kShape>
struct DirectKernel {
  using Argument = DirectLaunch;
  __device__ __forceinline__ static void run(const DirectLaunch& launch) {
    DirectWorker<Format, Cell, kRanks> worker(launch);
    await_previous_kernel();
    if (worker_number() >= launch.header.workers_per_row || was_done_by_zero_copy(launch.header))
      return;
    const BusyClock clock(launch.header);
    if (!worker.template run<kShape>()) return await_exit_permission(launch.header);
    clock.stop();
  }
};

#define MYCOLL_DEFINE_REDUCTION(protocol, shape, dtype, ranks) \
  MYCOLL_DEFINE_KERNEL(                                        \
      shape##_##protocol##_##dtype##_##ranks,                  \
      DirectKernel<FormatOf<Dtype::k##dtype>, protocol##Cell, ranks, DirectShape::k##shape>)
#define MYCOLL_DEFINE_EXCHANGE(protocol, ranks)       \
  MYCOLL_DEFINE_KERNEL(Exchange_##protocol##_##ranks, \
                       DirectKernel<void, protocol##Cell, ranks, DirectShape::kExchange>)
// Defines all the direct kernels for `protocol`, which is Ll or Ll128.
#define MYCOLL_DEFINE_DIRECT_KERNELS(protocol)                                      \
  MYCOLL_FOR_FORMATS_AND_RANKS(MYCOLL_DEFINE_REDUCTION, protocol, OneShotAllReduce) \
  MYCOLL_FOR_FORMATS_AND_RANKS(MYCOLL_DEFINE_REDUCTION, protocol, TwoShotAllReduce) \
  MYCOLL_FOR_FORMATS_AND_RANKS(MYCOLL_DEFINE_REDUCTION, protocol, ReduceScatter)    \
  MYCOLL_FOR_RANKS(MYCOLL_DEFINE_EXCHANGE, protocol)

template <class Cell, DirectShape kShape>
const void* direct_reduction_for(Dtype dtype, int ranks) {
  return by_format_and_ranks(dtype, ranks, [](auto format, auto compiled) {
    return entry_point<DirectKernel<decltype(format), Cell, decltype(compiled)::value, kShape>>();
  });
}

// The direct kernel for a call, or null if there is none.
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
        return entry_point<
            DirectKernel<void, Cell, decltype(compiled)::value, DirectShape::kExchange>>();
      });
  }
}

}  // namespace mycoll::device
