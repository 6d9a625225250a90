#include "engine/cuda/gpu_affinity.h"

#include <algorithm>
#include <utility>

namespace mycoll {

GpuAffinity::GpuAffinity(Machine machine, const Gpu& gpu, const RdmaPorts& ports) {
  const std::vector<Nic> listed = machine.nics;
  std::erase_if(machine.nics, [](const Nic& nic) { return nic.is_rdma; });
  for (const RdmaPort& port : ports.usable) {
    const auto known = std::ranges::find(listed, port.name, &Nic::name);
    machine.nics.push_back({port.name, known != listed.end() ? known->location : PciLocation(),
                            static_cast<float>(port.gigabits / 8), true});
  }
  rank_topology = gpu_rank_topology(machine, gpu);
  for (const Nic* nic : machine.nics_for(gpu)) {
    if (nic->is_rdma)
      port_paths.push_back({nic->name, pcie_path_between(gpu.location, nic->location)});
  }
  cores = std::move(machine.cores[numa_node()]);
}

}  // namespace mycoll
