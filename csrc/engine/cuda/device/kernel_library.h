#pragma once

#include <array>

#include "engine/cuda/launch_builder.h"
#include "os/cuda_api.h"

namespace mycoll {

// A kernel that is loaded into the current context. One made from null code must not be launched.
class Kernel {
 public:
  Kernel() = default;
  // Loads `code`, an address from kernels/cuda/entry_points.h. `may_start_early` enables
  // programmatic dependent launch on GPUs that have it; the kernel must then call
  // await_previous_kernel().
  Kernel(const void* code, bool may_start_early);

  // Enqueues the kernel on `stream`. Its argument is copied before this returns.
  void launch(LaunchConfig config, cudaStream_t stream) const;

 private:
  CUfunction function_ = nullptr;
  bool starts_early_ = false;
};

// All the kernels that a group may launch, loaded up front. The device's context must be current.
class KernelLibrary {
 public:
  // `overlaps_launches` enables programmatic dependent launch, where the driver and the GPU allow
  // it.
  KernelLibrary(int ranks, bool overlaps_launches);

  [[nodiscard]] const Kernel& interpreter(Dtype dtype, bool codes = false) const {
    return codes ? of(dtype).coding_interpreter : of(dtype).interpreter;
  }
  [[nodiscard]] const Kernel& zero_copy(Dtype dtype) const { return of(dtype).zero_copy; }
  [[nodiscard]] const Kernel& transfers() const { return transfers_; }
  [[nodiscard]] const Kernel& direct(DirectShape shape, Protocol protocol, Dtype dtype) const {
    return (protocol == Protocol::kLl ? of(dtype).ll : of(dtype).ll128)
        .at(static_cast<size_t>(shape));
  }
  [[nodiscard]] const Kernel& serial(Protocol protocol, Dtype dtype) const {
    return protocol == Protocol::kLl128 ? of(dtype).serial_ll128 : of(dtype).serial;
  }

 private:
  struct ForDtype {
    Kernel interpreter;
    Kernel coding_interpreter;
    Kernel zero_copy;
    Kernel serial;
    Kernel serial_ll128;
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
