// The methods of Backend that allocate, free and count GPU memory. They are here because allocating
// calls into Python.

#include <torch/csrc/utils/pybind.h>

#include "backend/backend.h"
#include "backend/errors.h"

namespace mycoll::backend {

// Allocates through Python, since torch's memory pools are out of reach in C++ without CUDA's
// headers.
at::Tensor Backend::allocateTensor(long size, at::TensorOptions options) {
  const pybind11::gil_scoped_acquire gil;
  const pybind11::object empty =
      pybind11::module_::import("mycoll._torch.allocation").attr("empty");
  return empty(size, c10::typeMetaToScalarType(options.dtype()), options.device())
      .cast<at::Tensor>();
}

// The Python object holds a CUDAAllocator, which pybind11 does not know to be a c10::Allocator, and
// whose own header needs CUDA's. It lives as long as the process.
std::shared_ptr<c10::Allocator> Backend::getMemAllocator() {
  const pybind11::gil_scoped_acquire gil;
  const pybind11::object allocator =
      pybind11::module_::import("mycoll._torch.allocation").attr("allocator")();
  auto* instance = reinterpret_cast<pybind11::detail::instance*>(allocator.ptr());
  return {std::shared_ptr<void>(), instance->get_value_and_holder().value_ptr<c10::Allocator>()};
}

void Backend::suspend() {
  with_torch_errors([&] { communicator().suspend(); });
}

void Backend::resume() {
  with_torch_errors([&] { communicator().resume(); });
}

// The keys are those of torch's NCCL backend.
std::unordered_map<std::string, uint64_t> Backend::getMemoryStats() {
  const CudaMemory memory = communicator().cuda_memory();
  return {{"suspend", memory.suspendable},
          {"suspended", communicator().is_suspended() ? 1 : 0},
          {"persist", memory.persistent},
          {"total", memory.total()}};
}

}  // namespace mycoll::backend
