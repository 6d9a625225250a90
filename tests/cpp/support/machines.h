// Machines for the scheduler's tests.
#pragma once

#include <array>
#include <string_view>

#include "base/error.h"
#include "engine/explanation.h"

namespace mycoll::test {

// A group's topology from a letter for each rank, where equal letters share a host.
inline GroupTopology topology_for(std::string_view letters) {
  return GroupTopology(Hosts({letters.begin(), letters.end()}));
}

// The location of `device` below PCIe switch `number`. Switches 0 to 3 are on NUMA node 0, and 4 to
// 7 on node 1.
inline PciLocation below_switch(int number, std::string_view device, float bandwidth) {
  return {number / 4,
          {{{node_for(device), bandwidth}, {node_for(concat("switch", number)), bandwidth}}}};
}

// 8 H100s with 18 NVLinks each to NVSwitches, and a NIC of 400 Gb/s beside each.
inline Machine nvswitch_box() {
  Machine machine;
  for (int at = 0; at < 8; ++at) {
    machine.gpus.push_back({below_switch(at, concat("gpu", at), 48), {}, 18 * 20, 90});
    const std::string nic = concat("mlx5_", at, ":1");
    machine.nics.push_back({nic, below_switch(at, nic, 48), 50, true});
  }
  return machine;
}

// 8 GPUs with NVLinks to 4 others each. Each pair of GPUs shares a PCIe switch with a NIC.
inline Machine cube_mesh() {
  Machine machine;
  for (int at = 0; at < 8; ++at) {
    Gpu gpu{below_switch(at & ~1, concat("gpu", at), 12)};
    for (int link = 0; link < 4; ++link) {
      gpu.nvlinks.at(link) = {node_for(concat("gpu", at ^ (link + 1))), 20};
    }
    machine.gpus.push_back(gpu);
    const std::string nic = concat("mlx5_", at / 2, ":1");
    if (at % 2 == 0) machine.nics.push_back({nic, below_switch(at, nic, 12), 12.5, true});
  }
  return machine;
}

}  // namespace mycoll::test
