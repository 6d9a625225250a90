#include "engine/cuda/gpu_affinity.h"

#include <algorithm>
#include <utility>

namespace mycoll {

Surroundings::Surroundings(Machine machine, const Gpu& gpu, const RdmaPorts& ports) {
  const std::vector<Nic> listed = machine.nics;
  std::erase_if(machine.nics, [](const Nic& nic) { return nic.is_rdma; });
  for (const RdmaPort& port : ports.usable) {
    const auto known = std::ranges::find(listed, port.name, &Nic::name);
    machine.nics.push_back({port.name, known != listed.end() ? known->spot : Spot(),
                            static_cast<float>(port.gigabits / 8), true});
  }
  seat = seat_at(machine, gpu);
  for (const Nic* nic : machine.nics_for(gpu)) {
    if (nic->is_rdma) port_paths.push_back({nic->name, pcie_path_between(gpu.spot, nic->spot)});
  }
  cores = std::move(machine.cores[numa_node()]);
}

}  // namespace mycoll
