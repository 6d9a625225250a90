#pragma once

#include <array>

#include "engine/cuda/launch_builder.h"
#include "os/cuda_api.h"

namespace mycoll {

class Kernel {
 public:
  Kernel() = default;
  // With `may_start_early`, the kernel must call await_previous_kernel().
  Kernel(const void* code, bool may_start_early);

  void launch(LaunchConfig shape, cudaStream_t stream) const;

 private:
  CUfunction function_ = nullptr;
  bool starts_early_ = false;
};

// A group's kernels, all loaded at once. Loading one lazily can wait for the GPU to drain, and so
// for a kernel that waits for us. The device's context must be current.
class KernelLibrary {
 public:
  KernelLibrary(int ranks, bool overlaps_launches);

  [[nodiscard]] const Kernel& interpreter(Dtype dtype) const { return of(dtype).interpreter; }
  [[nodiscard]] const Kernel& zero_copy(Dtype dtype) const { return of(dtype).zero_copy; }
  [[nodiscard]] const Kernel& transfers() const { return transfers_; }
  [[nodiscard]] const Kernel& direct(DirectShape shape, Protocol protocol, Dtype dtype) const {
    return (protocol == Protocol::kLl ? of(dtype).ll : of(dtype).ll128)
        .at(static_cast<size_t>(shape));
  }

 private:
  struct ForDtype {
    Kernel interpreter;
    Kernel zero_copy;
    std::array<Kernel, kDirectShapeCount> ll;
    std::array<Kernel, kDirectShapeCount> ll128;
  };

  [[nodiscard]] const ForDtype& of(Dtype dtype) const {
    return by_dtype_.at(static_cast<size_t>(dtype));
  }

  std::array<ForDtype, kDtypeCount> by_dtype_;
  Kernel transfers_;
};

}  // namespace mycoll
