// The Python module. All of it is private to the mycoll package and its tests.

#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

#include "backend/backend.h"
#include "backend/bindings/diagnosis.h"
#include "backend/bindings/observing.h"
#include "backend/bindings/planning.h"
#include "backend/bindings/topology.h"
#include "backend/ctrl_c.h"
#include "backend/errors.h"
#include "backend/lifetime.h"
#include "base/wire_version.h"
#include "kernels/cpu/simd.h"
#include "net/rdma_ports.h"

namespace mycoll::backend {
namespace {

c10::intrusive_ptr<Backend> create_backend(const c10d::DistributedBackendOptions& options,
                                           const Tuning& tuning, bool is_bound) try {
  const py::gil_scoped_release without_gil;
  return c10::make_intrusive<Backend>(options, tuning, is_bound);
} catch (const c10::ValueError& error) {
  // The text may quote a setting that is not UTF-8, and torch's translation would then lose it all.
  const py::bytes text(error.what_without_backtrace());
  throw py::value_error(text.attr("decode")("utf-8", "replace").cast<std::string>());
}

void define_module(pybind11::module_& module) {
  namespace py = pybind11;
  using WithoutGil = py::call_guard<py::gil_scoped_release>;

  py::class_<Tuning>(module, "Tuning")
      .def(py::init())
      .def_readwrite("cpu_staging_bytes", &Tuning::cpu_staging_bytes)
      .def_readwrite("cpu_slot_limit", &Tuning::cpu_slot_limit)
      .def_readwrite("cpu_lanes", &Tuning::cpu_lanes)
      .def_readwrite("cpu_help_from", &Tuning::cpu_help_from)
      .def_readwrite("cuda_lanes_per_block", &Tuning::cuda_lanes_per_block)
      .def_readwrite("cuda_staging_bytes", &Tuning::cuda_staging_bytes)
      .def_readwrite("cuda_slot_limit", &Tuning::cuda_slot_limit)
      .def_readwrite("cuda_shared_slot_limit", &Tuning::cuda_shared_slot_limit)
      .def_readwrite("cuda_min_slice", &Tuning::cuda_min_slice)
      .def_readwrite("cuda_streaming_from", &Tuning::cuda_streaming_from)
      .def_readwrite("cuda_specialise", &Tuning::cuda_specialise)
      .def_readwrite("cuda_argument_limit", &Tuning::cuda_argument_limit)
      .def_readwrite("cuda_gpu_by_local_rank", &Tuning::cuda_gpu_by_local_rank)
      .def_readwrite("cuda_overlaps_launches", &Tuning::cuda_overlaps_launches)
      .def_readwrite("cuda_header_first_from", &Tuning::cuda_header_first_from)
      .def_readwrite("cuda_zero_copy_from", &Tuning::cuda_zero_copy_from)
      .def_readwrite("cuda_message_staging_bytes", &Tuning::cuda_message_staging_bytes)
      .def_readwrite("cuda_message_slot_limit", &Tuning::cuda_message_slot_limit)
      .def_readwrite("pcie_lanes", &Tuning::pcie_lanes)
      .def_readwrite("pcie_block_rate", &Tuning::pcie_block_rate)
      .def_readwrite("pcie_slot_limit", &Tuning::pcie_slot_limit)
      .def_readwrite("pcie_writer_rate", &Tuning::pcie_writer_rate)
      .def_readwrite("pcie_fence_ns", &Tuning::pcie_fence_ns)
      .def_readwrite("stream_staging_bytes", &Tuning::stream_staging_bytes)
      .def_readwrite("stream_from", &Tuning::stream_from)
      .def_readwrite("ll128_tears", &Tuning::ll128_tears)
      .def_readwrite("ll128_runs", &Tuning::ll128_runs)
      .def_readwrite("ll_limit", &Tuning::ll_limit)
      .def_readwrite("ll_slot_payload", &Tuning::ll_slot_payload)
      .def_readwrite("ll_flag_bits", &Tuning::ll_flag_bits)
      .def_readwrite("net_cpu_lanes", &Tuning::net_cpu_lanes)
      .def_readwrite("net_cuda_lanes", &Tuning::net_cuda_lanes)
      .def_readwrite("net_slot_limit", &Tuning::net_slot_limit)
      .def_readwrite("net_cuda_min_slice", &Tuning::net_cuda_min_slice)
      .def_readwrite("net_ll_slot_payload", &Tuning::net_ll_slot_payload)
      .def_readwrite("net_pool_bytes", &Tuning::net_pool_bytes)
      .def_readwrite("net_stripes", &Tuning::net_stripes)
      .def_readwrite("cpu_code_below", &Tuning::cpu_code_below)
      .def_readwrite("cuda_code_below", &Tuning::cuda_code_below)
      .def_readwrite("host_memory_code_below", &Tuning::host_memory_code_below)
      .def_readwrite("first_call_number", &Tuning::first_call_number)
      .def_readwrite("keeps_history", &Tuning::keeps_history)
      .def_readwrite("keeps_payloads", &Tuning::keeps_payloads);

  py::class_<Backend::Options, c10d::Backend::Options, c10::intrusive_ptr<Backend::Options>>(
      module, "Options")
      .def("__deepcopy__", [](const Backend::Options& options, const py::dict& /*memo*/) {
        return c10::make_intrusive<Backend::Options>(options);
      });

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def_property_readonly("options", &Backend::getBackendOptions)
      // With device_id=, torch's new_group has every rank outside the new group call this method.
      // It does nothing, since only a child's members take part in making it.
      .def("perform_nocolor_split", [](const Backend& /*backend*/, at::Device /*device*/) {})
      // Memory from mycoll's allocator is shared on first use, and other memory cannot be.
      .def("register_mem_pool", [](const Backend& /*backend*/, const py::args& /*pool*/,
                                   const py::kwargs& /*options*/) {})
      .def("deregister_mem_pool", [](const Backend& /*backend*/, const py::args& /*pool*/) {})
      // Older versions of torch bind these for NCCL's backend only.
      .def("_start_time_estimate", &Backend::startTimeEstimate)
      .def("_end_time_estimate", &Backend::endTimeEstimate)
      .def("_add_ephemeral_timeout", &Backend::addEphemeralTimeout)
      .def("suspend", &Backend::suspend, WithoutGil())
      .def("resume", &Backend::resume, WithoutGil())
      .def("memory_stats", &Backend::getMemoryStats, WithoutGil())
      .def("get_error", &Backend::getError, WithoutGil())
      .def(
          "_has_failed",
          [](Backend& backend) { return backend.getError() != c10d::ErrorType::SUCCESS; },
          WithoutGil())
      .def_property_readonly(
          "mem_allocator",
          [](const Backend& /*backend*/) {
            return py::module_::import("mycoll._torch.allocation").attr("allocator")();
          })
      .def(
          "_zero_copy_calls",
          [](const Backend& backend) {
            return backend.communicator().cuda_totals().zero_copy_calls;
          },
          WithoutGil())
      .def(
          "_stream_ordered_calls",
          [](const Backend& backend) {
            return backend.communicator().cuda_totals().stream_ordered_calls;
          },
          WithoutGil())
      .def("_host",
           [](const Backend& backend) {
             return backend.communicator().hosts().host_of(backend.getRank());
           })
      .def("_join_world_of", &Backend::join_world_of)
      .def("_set_timeout", &Backend::setTimeout)
      .def(
          "_transport_to",
          [](const Backend& backend, int peer, bool on_cuda) {
            return with_torch_errors(
                [&] { return backend.communicator().transport_to(peer, on_cuda); });
          },
          WithoutGil());

  module.def("create_backend", create_backend);
  module.def("decline_group", decline_group, WithoutGil());
  module.def("set_compression", [](Communicator& group, const std::string& mode) {
    with_torch_errors([&] { group.set_compression(compression_named(mode)); });
  });
  module.def("hook_ctrl_c", hook_ctrl_c);
  module.def("leave_all_groups", leave_all_groups, WithoutGil());
  module.def("is_built_with_cuda", is_built_with_cuda);
  module.def("is_built_with_verbs", is_built_with_verbs);
  module.def("try_dma_buf_export", try_dma_buf_export);
  module.def("wire_version", wire_version);
  module.def("simd", [] { return name_of(best_simd()); });
  define_diagnosis(module);
  define_observing(module);
  define_topology(module);
  define_planning(module);
}

}  // namespace
}  // namespace mycoll::backend

PYBIND11_MODULE(_mycoll_adapter, module) { mycoll::backend::define_module(module); }
