#include "backend/bindings/observing.h"

#include <pybind11/stl.h>

#include "backend/backend.h"
#include "backend/errors.h"
#include "engine/handles.h"

namespace mycoll::backend {
namespace {

namespace py = pybind11;

py::list history_of(const Communicator& group, size_t count) {
  const std::vector<CallRecord> records = group.last_calls(count);
  const Duration to_epoch =
      std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
  py::list calls;
  for (const CallRecord& record : records) {
    const CallIdentity call = record.summary.call();
    calls.append(py::dict(
        py::arg("description") = describe(record.summary),
        py::arg("name") = name_of(call.collective),
        py::arg("number") = call.is_numbered() ? std::optional(call.number) : std::nullopt,
        py::arg("bytes") = record.bytes,
        py::arg("began") = in_seconds(record.began.time_since_epoch() + to_epoch),
        py::arg("seconds") = record.took ? std::optional(in_seconds(*record.took)) : std::nullopt));
  }
  return calls;
}

py::dict stats_of(Communicator& group) {
  const Stats stats = with_torch_errors([&] {
    const py::gil_scoped_release without_gil;
    return group.stats();
  });
  const std::optional<Straggler>& straggler = stats.straggler;
  return py::dict(py::arg("calls") = stats.totals.calls, py::arg("bytes") = stats.totals.bytes,
                  py::arg("seconds") = in_seconds(stats.totals.time),
                  py::arg("waited") = in_seconds(stats.waited),
                  py::arg("straggler") = straggler ? std::optional(straggler->rank) : std::nullopt,
                  py::arg("delay") = straggler ? in_seconds(straggler->delay) : 0.0,
                  py::arg("compression") = name_of(group.compression()),
                  py::arg("network_bytes") = stats.traffic.plain_bytes,
                  py::arg("wire_bytes") = stats.traffic.wire_bytes,
                  py::arg("outages") = stats.outages);
}

}  // namespace

void define_observing(py::module_& module) {
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  const py::class_<Communicator, std::shared_ptr<Communicator>> opaque(module, "Communicator");
  module.def("communicator_of",
             [](const Backend& backend) { return backend.shared_communicator(); });
  module.def("communicator_of",
             [](uintptr_t handle) { return find_by_handle(bits_as<const void*>(handle)); });
  module.def("history", history_of);
  module.def("stats", stats_of);
  module.def(
      "reset_stats", [](Communicator& group) { with_torch_errors([&] { group.reset_stats(); }); },
      WithoutGil());
  module.def(
      "missing_ranks", [](const Communicator& group) { return group.missing_ranks(); },
      WithoutGil());
}

}  // namespace mycoll::backend
