#include "engine/cuda/device/kernel_library.h"

#include "kernels/cuda/entry_points.h"

namespace mycoll {
namespace {

// Drivers before CUDA 12.3 cannot capture a programmatic dependent launch in a graph.
bool can_overlap_launches() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess && version >= 12030;
}

}  // namespace

Kernel::Kernel(const void* code, bool may_start_early) {
  if (code == nullptr) return;
  cudaFuncAttributes attributes{};
  cuda::check(cudaFuncGetAttributes(&attributes, code), "loading mycoll's kernels");
  cuda::check(cudaGetFuncBySymbol(&function_, code), "cudaGetFuncBySymbol");
  // In code compiled for an architecture before Hopper, await_previous_kernel() does nothing, even
  // if it runs on a newer GPU. Such code must not start early.
  starts_early_ = may_start_early && attributes.ptxVersion >= 90;
}

// Uses the driver API, which unlike the runtime API can pass less than the argument's declared
// size.
void Kernel::launch(LaunchConfig config, cudaStream_t stream) const {
  std::array<void*, 5> argument{CU_LAUNCH_PARAM_BUFFER_POINTER, config.argument,
                                CU_LAUNCH_PARAM_BUFFER_SIZE, &config.argument_bytes,
                                CU_LAUNCH_PARAM_END};
  std::array<CUlaunchAttribute, 2> attributes{};
  // From Hopper on, a fence waits only for the writes of its own domain. Those of compute kernels
  // then do not wait for our writes to peers. Older GPUs ignore the domain.
  attributes[0].id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN;
  attributes[0].value.memSyncDomain = CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE;
  attributes[1].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attributes[1].value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig driver_config{config.blocks,
                                     1,
                                     1,
                                     config.worker_threads,
                                     config.workers_per_block,
                                     1,
                                     0,
                                     stream,
                                     attributes.data(),
                                     starts_early_ ? 2U : 1U};
  cuda::check(cuda::driver().cuLaunchKernelEx(&driver_config, function_, nullptr, argument.data()),
              "cuLaunchKernelEx");
}

KernelLibrary::KernelLibrary(int ranks, bool overlaps_launches) {
  const bool is_early = overlaps_launches && can_overlap_launches();
  transfers_ = {transfer_kernel(), is_early};
  for (int index = 0; index < kDtypeCount; ++index) {
    const auto dtype = static_cast<Dtype>(index);
    ForDtype& kernels = by_dtype_.at(index);
    kernels.interpreter = {interpreter_kernel(dtype), is_early};
    kernels.coding_interpreter = {coding_interpreter_kernel(dtype), is_early};
    kernels.zero_copy = {zero_copy_kernel(dtype, ranks), is_early};
    kernels.serial = {serial_kernel(Protocol::kLl, dtype), is_early};
    kernels.serial_ll128 = {serial_kernel(Protocol::kLl128, dtype), is_early};
    for (size_t shape = 0; shape < kDirectShapeCount; ++shape) {
      kernels.ll.at(shape) = {direct_ll_kernel(static_cast<DirectShape>(shape), dtype, ranks),
                              is_early};
      kernels.ll128.at(shape) = {direct_ll128_kernel(static_cast<DirectShape>(shape), dtype, ranks),
                                 is_early};
    }
  }
}

}  // namespace mycoll
