// Names and paths cross as bytes, since neither sysfs nor a driver promises UTF-8.

#include "backend/bindings/topology.h"

#include <pybind11/stl.h>

#include <map>
#include <string>

#include "backend/lifetime.h"
#include "topo/probe/probe.h"
#include "topo/probe/topology_file.h"

namespace mycoll::backend {
namespace {

namespace py = pybind11;
using py::literals::operator""_a;

// The tuples have their fields in the order of the classes in python/mycoll/_topo/model.py.
py::dict contents_of(const Inventory& inventory) {
  py::list pci_nodes;
  for (const auto& [bus_id, node] : inventory.pci_nodes) {
    const PcieLink& link = node.link;
    pci_nodes.append(py::make_tuple(
        bus_id, node.parent,
        py::make_tuple(link.generation, link.width, link.gigatransfers(), link.bandwidth()),
        node.pci_class, node.vendor));
  }
  py::list gpus;
  for (const auto& [bus_id, gpu] : inventory.gpus) {
    py::list nvlinks;
    for (const Inventory::NvLink& link : gpu.nvlinks) {
      nvlinks.append(py::make_tuple(link.target, link.count, link.to_switch));
    }
    gpus.append(py::make_tuple(bus_id, py::bytes(gpu.name), gpu.architecture, py::bytes(gpu.uuid),
                               gpu.cuda_index, nvlinks));
  }
  py::list nics;
  for (const Inventory::Nic& nic : inventory.nics) {
    nics.append(py::make_tuple(nic.parent, py::bytes(nic.name), nic.port, nic.megabits));
  }
  return py::dict("cores"_a = inventory.cores, "pci_nodes"_a = pci_nodes, "gpus"_a = gpus,
                  "nics"_a = nics, "file"_a = py::bytes(inventory.file),
                  "is_probed"_a = inventory.is_probed);
}

// GPUs that only CUDA knows are added, as in a sandbox with neither sysfs nor NVML.
Inventory with_cuda_indices(Inventory inventory, const std::map<std::string, int>& indices) {
  for (auto& [bus_id, gpu] : inventory.gpus) gpu.cuda_index.reset();
  for (const auto& [text, index] : indices) {
    if (const auto bus_id = parse_bus_id(text)) inventory.add_gpu(*bus_id).cuda_index = index;
  }
  return inventory;
}

// `nvml` has the addresses of the functions that stand in for NVML's, by name.
Inventory probe_with(const std::string& sysfs, const std::map<std::string, uintptr_t>& nvml) {
  return probe(sysfs, [&](const char* name) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): ctypes gives addresses as integers.
    return nvml.contains(name) ? reinterpret_cast<void*>(nvml.at(name)) : nullptr;
  });
}

// Makes a function raise a ValueError with the text of its UsageError, in which a path may be
// invalid UTF-8.
template <class... Arguments>
auto raising_value_error(Inventory (*function)(Arguments...)) {
  return [function](Arguments... arguments) {
    try {
      return function(arguments...);
    } catch (const UsageError& error) {
      PyErr_SetObject(PyExc_ValueError, py::bytes(error.what()).ptr());
      throw py::error_already_set();
    }
  };
}

Inventory describe_this_host(const std::string& default_file) {
  Environment environment;
  return *this_host(Settings::topology_file_in(environment), Log(), default_file);
}

}  // namespace

void define_topology(py::module_& module) {
  py::class_<Inventory>(module, "Inventory")
      .def("contents", contents_of)
      .def("with_cuda_indices", with_cuda_indices);
  module.def("parse_topology", raising_value_error(parse_topology));
  module.def("read_topology_file", raising_value_error(read_topology_file));
  module.def("this_host", raising_value_error(describe_this_host),
             py::arg("default_file") = kVirtualTopology);
  // For tests.
  module.def("probe", probe_with);
  module.def("overlay", overlay);
  module.def("pretend_host", [](const Inventory* host) {
    pretend_machine(host != nullptr ? std::make_shared<Machine>(host->machine()) : nullptr);
  });
}

}  // namespace mycoll::backend
