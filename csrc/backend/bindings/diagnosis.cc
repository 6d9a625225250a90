#include "backend/bindings/diagnosis.h"

#include <string>
#include <vector>

#include "backend/errors.h"
#include "base/settings.h"
#include "net/control/interfaces.h"
#include "net/rdma_ports.h"
#include "os/socket.h"
#include "topo/machine.h"

namespace mycoll::backend {
namespace {

// Decodes as os.environ does, since a variable need not be valid UTF-8.
pybind11::str as_in_environ(const std::string& text) {
  return pybind11::module_::import("os").attr("fsdecode")(pybind11::bytes(text));
}

pybind11::dict read_settings() {
  const Settings settings = with_torch_errors([] { return Settings::from_environment(); });
  pybind11::list warnings;
  for (const std::string& warning : settings.warnings) warnings.append(as_in_environ(warning));
  pybind11::list too_far_for_p2p;
  for (const PathKind kind :
       {PathKind::kPcieSwitch, PathKind::kHostBridge, PathKind::kAcrossSockets}) {
    if (!is_within(kind, settings.p2p_reach.value_or(PcieReach::kPcieSwitch)))
      too_far_for_p2p.append(name_of(kind));
  }
  return pybind11::dict(
      pybind11::arg("host_id") = settings.network.host_id,
      pybind11::arg("allows_p2p") = settings.transports.p2p,
      pybind11::arg("too_far_for_p2p") = pybind11::tuple(too_far_for_p2p),
      pybind11::arg("allows_ib") = settings.transports.ib,
      pybind11::arg("ib_disabled_by") = as_in_environ(settings.network.ib_disabled_by),
      pybind11::arg("warnings") = warnings);
}

// The usable RDMA ports, and a text that says why others were passed over.
pybind11::tuple list_rdma_ports() {
  const RdmaPorts ports = with_torch_errors([] {
    Settings settings = Settings::from_environment();
    settings.log = {Log::kNone};  // The caller reports what the warning would.
    return find_rdma_ports(settings);
  });
  pybind11::list usable;
  for (const RdmaPort& port : ports.usable) {
    usable.append(pybind11::dict(pybind11::arg("name") = port.name,
                                 pybind11::arg("gigabits") = port.gigabits,
                                 pybind11::arg("is_roce") = port.is_ethernet));
  }
  return pybind11::make_tuple(usable, ports.why_none);
}

// The interfaces on which a rank would listen for other hosts, most promising first.
pybind11::list list_chosen_interfaces(const std::string& store_host) {
  const std::vector<Interface> chosen = with_torch_errors([&] {
    return choose_interfaces(list_interfaces(), Settings::from_environment().network.interfaces,
                             own_address_towards(store_host), false);
  });
  pybind11::list interfaces;
  for (const Interface& one : chosen) {
    interfaces.append(pybind11::dict(pybind11::arg("name") = one.name,
                                     pybind11::arg("is_loopback") = one.address.is_loopback()));
  }
  return interfaces;
}

}  // namespace

void define_diagnosis(pybind11::module_& module) {
  module.def("read_settings", read_settings);
  module.def("log_info", [](const std::string& text) {
    with_torch_errors([&] { Settings::from_environment().log.info(text); });
  });
  module.def("log_warning", [](const std::string& text) {
    with_torch_errors([&] { Settings::from_environment().log.warn(text); });
  });
  module.def("list_rdma_ports", list_rdma_ports);
  module.def("list_chosen_interfaces", list_chosen_interfaces);
}

}  // namespace mycoll::backend
