// Gives each instance of a kernel template an entry point with a plain name.
//
// Trace analysers, such as Holistic Trace Analysis, count a kernel as communication only if its
// name starts with "nccl" and contains "Kernel". The name of a template's instance cannot, because
// it starts with the return type.
#pragma once

#include "base/layout/launch.h"

namespace mycoll::device {

// The address of the entry point that MYCOLL_DEFINE_KERNEL has defined for `Kernel`.
template <class Kernel>
const void* entry_point();

}  // namespace mycoll::device

// Defines the kernel ncclKernel_mycoll_<name>, within mycoll::device. The further arguments name a
// class with a type `Argument` and a static device function `run` that takes one.
#define MYCOLL_DEFINE_KERNEL(name, ...)                                                \
  extern "C" __global__ void __launch_bounds__(kBlockThreads, 1)                       \
      ncclKernel_mycoll_##name(const __grid_constant__ __VA_ARGS__::Argument launch) { \
    __VA_ARGS__::run(launch);                                                          \
  }                                                                                    \
  template <>                                                                          \
  const void* entry_point<__VA_ARGS__>() {                                             \
    return reinterpret_cast<const void*>(ncclKernel_mycoll_##name);                    \
  }
