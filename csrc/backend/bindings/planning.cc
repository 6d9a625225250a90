#include "backend/bindings/planning.h"

#include <pybind11/stl.h>

#include <cmath>
#include <string>
#include <vector>

#include "backend/errors.h"
#include "engine/explanation.h"
#include "topo/probe/inventory.h"

namespace mycoll::backend {
namespace {

namespace py = pybind11;
using py::literals::operator""_a;

template <class Enum>
Enum named(const std::string& name, int count) {
  for (int code = 0; code < count; ++code) {
    if (name_of(static_cast<Enum>(code)) == name) return static_cast<Enum>(code);
  }
  throw py::value_error("mycoll does not know " + name);
}

py::tuple describe_path(const Fabric& fabric, PathKind kind, const Path& path) {
  return py::make_tuple(name_of(kind), path.empty() ? 0 : fabric[fabric.narrowest(path)].bandwidth);
}

py::dict survey_of(const Inventory& inventory) {
  const Machine machine = inventory.machine();
  const int gpus = static_cast<int>(machine.gpus.size());
  const GroupTopology topology = topology_of(machine, 1, gpus, true);
  Fabric fabric = topology.fabric();
  py::list paths;
  py::list nics;
  for (int from = 0; from < gpus; ++from) {
    py::list row;
    for (int to = 0; to < gpus; ++to) {
      row.append(describe_path(fabric, fabric.kind_between(from, to), fabric.path(from, to)));
    }
    paths.append(row);
    if (const std::vector<const Nic*> near = machine.nics_for(machine.gpus[from]); !near.empty()) {
      nics.append(py::make_tuple(
          near[0] - machine.nics.data(),
          describe_path(fabric, fabric.kind_to_nic(from), fabric.egress_path(from))));
    }
  }
  py::list rings;
  for (int channel = 0; channel < topology.channels(); ++channel)
    rings.append(topology.ring(channel));
  return py::dict("paths"_a = paths, "nics"_a = nics, "rings"_a = rings,
                  "ring_bandwidth"_a = topology.ring_bandwidth(),
                  "trees"_a = py::make_tuple(topology.tree(0, 0), topology.tree(0, 1)));
}

py::dict describe(const Explanation::Outcome& outcome) {
  const Candidate& candidate = outcome.candidate;
  py::dict entry("algorithm"_a = name_of(candidate.choice.algorithm));
  if (!candidate.objection.empty()) {
    entry["objection"] = candidate.objection;
    return entry;
  }
  py::list loads;
  for (const Estimate::Load& load : candidate.estimate.loads) {
    loads.append(py::make_tuple(load.resource.name(), load.resource.bandwidth, load.bytes,
                                load.microseconds));
  }
  return py::dict(**entry, "protocol"_a = name_of(candidate.choice.protocol),
                  "channels"_a = candidate.choice.channels,
                  "microseconds"_a = candidate.estimate.microseconds,
                  "lane_microseconds"_a = candidate.estimate.lane_microseconds,
                  "simulated_microseconds"_a = outcome.simulated_microseconds, "loads"_a = loads);
}

py::dict explain(const Inventory& inventory, int nodes, int ranks_per_node, bool on_cuda,
                 const std::string& collective, const std::string& dtype, uint64_t bytes,
                 bool has_p2p, const Tuning& tuning) {
  const Explanation explanation = with_torch_errors([&] {
    Settings settings = Settings::from_environment();
    settings.tuning = tuning;
    has_p2p &= settings.transports.p2p;
    return explain_call(named<Collective>(collective, kCollectiveCount),
                        named<Dtype>(dtype, kDtypeCount), bytes, settings,
                        topology_of(inventory.machine(), nodes, ranks_per_node, on_cuda, has_p2p),
                        on_cuda);
  });
  py::list candidates;
  for (const Explanation::Outcome& outcome : explanation.outcomes)
    candidates.append(describe(outcome));
  py::list peers;
  for (const Explanation::PeerPath& peer : explanation.peers) {
    peers.append(py::make_tuple(peer.rank, name_of(peer.kind), peer.bandwidth));
  }
  return py::dict("candidates"_a = candidates, "peers"_a = peers, "rings"_a = explanation.rings,
                  "stages"_a = explanation.stages, "passes"_a = explanation.passes,
                  "lanes"_a = explanation.lanes, "compression"_a = name_of(explanation.compression),
                  "network_bytes"_a = std::llround(explanation.network_bytes),
                  "wire_bytes"_a = std::llround(explanation.wire_bytes), "has_p2p"_a = has_p2p,
                  "kernel"_a = name_of(explanation.outcomes[0].candidate.estimate.kernel));
}

}  // namespace

void define_planning(py::module_& module) {
  module.def("survey", survey_of);
  module.def("explain", explain);
}

}  // namespace mycoll::backend
