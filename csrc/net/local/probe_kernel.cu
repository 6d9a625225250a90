#include <cstdint>

#include "net/local/cuda_transports.h"

namespace mycoll {
namespace {

__global__ void copy_word(const volatile uint64_t* from, volatile uint64_t* to) {
  *to = *from;
  __threadfence_system();
}

}  // namespace

const void* probe_kernel() { return reinterpret_cast<const void*>(copy_word); }

}  // namespace mycoll
