#include "topo/probe/sysfs.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <numeric>
#include <ranges>
#include <set>
#include <sstream>

#include "base/text.h"

namespace mycoll {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> entries_of(const fs::path& folder) {
  std::set<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != end(at); at.increment(error)) {
    entries.insert(*at);
  }
  return entries;
}

std::string text_in(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return std::string(trimmed(line));
}

// A file's number, which is decimal or starts with "0x".
int64_t number_in(const fs::path& file, int64_t otherwise = 0) {
  int64_t number = 0;
  return std::istringstream(text_in(file)) >> std::setbase(0) >> number ? number : otherwise;
}

// Expands a list such as "0-3,8".
std::vector<int> cores_in(const fs::path& cpulist) {
  std::vector<int> cores;
  const std::string list = text_in(cpulist);
  for (const std::string_view run : split(list, ',')) {
    const std::vector<std::string_view> ends = split(run, '-');
    const auto first = parse_number<uint16_t>(ends.front());
    const auto last = parse_number<uint16_t>(ends.back());
    if (!first || !last) continue;
    for (int core = *first; core <= *last; ++core) cores.push_back(core);
  }
  return cores;
}

// A PCI function's link at its highest speed and width, since an idle GPU lowers the current ones.
PcieLink link_of(const fs::path& function) {
  return PcieLink::from_speed(text_in(function / "max_link_speed"),
                              number_in(function / "max_link_width"));
}

struct PciFunction {
  std::string bus_id;
  fs::path folder;
};

// The PCI functions from a device up to its root complex. Folders of another bus below the first
// one, such as virtio's, are skipped.
std::vector<PciFunction> pci_functions_from(fs::path folder) {
  std::vector<PciFunction> functions;
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (const std::optional<std::string> bus_id = parse_bus_id(folder.filename().native())) {
      functions.push_back({*bus_id, folder});
    } else if (!functions.empty()) {
      break;
    }
  }
  return functions;
}

class SysfsReader {
 public:
  explicit SysfsReader(fs::path root) : root_(std::move(root)) {}

  Inventory read() && {
    read_numa_nodes();
    read_gpus();
    read_verbs_ports();
    read_interfaces();
    return std::move(found_);
  }

 private:
  void read_numa_nodes() {
    for (const fs::path& entry : entries_of(root_ / "devices/system/node")) {
      const std::string name = entry.filename();
      const auto id = name.starts_with("node") ? parse_number<int>(name.substr(4)) : std::nullopt;
      if (id) found_.cores[*id] = cores_in(entry / "cpulist");
    }
    if (found_.cores.empty()) {
      std::vector<int>& cores = found_.cores[0];
      cores.resize(std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L));
      std::iota(cores.begin(), cores.end(), 0);
    }
    found_.cores.try_emplace(kUnknownNumaNode);
  }

  void read_gpus() {
    for (const fs::path& device : entries_of(root_ / "bus/pci/devices")) {
      if (number_in(device / "class") >> 16 != kDisplayClass) continue;
      if (number_in(device / "vendor") != kNvidiaVendor) continue;
      const Inventory::Parent place = locate(device);
      if (const auto* bus_id = std::get_if<std::string>(&place)) found_.add_gpu(*bus_id);
    }
  }

  void read_verbs_ports() {
    for (const fs::path& device : entries_of(root_ / "class/infiniband")) {
      for (const fs::path& port : entries_of(device / "ports")) {
        const auto number = parse_number<int>(port.filename().native());
        if (!number || !text_in(port / "state").ends_with(": ACTIVE")) continue;
        const double gigabits = leading_number(text_in(port / "rate"));
        found_.nics.push_back(
            {locate(device / "device"), device.filename(), *number, std::llround(1000 * gigabits)});
      }
    }
  }

  // Lists the physical interfaces that are up, except those of cards with a verbs port.
  void read_interfaces() {
    std::set<Inventory::Parent> verbs_cards;
    for (const Inventory::Nic& port : found_.nics) {
      if (std::holds_alternative<std::string>(port.parent)) verbs_cards.insert(port.parent);
    }
    for (const fs::path& interface : entries_of(root_ / "class/net")) {
      // Drivers that do not track the carrier report "unknown" while the interface is up.
      const std::string state = text_in(interface / "operstate");
      if (state != "up" && state != "unknown") continue;
      if (!entries_of(interface).contains(interface / "device")) continue;
      const Inventory::Parent parent = locate(interface / "device");
      if (verbs_cards.contains(parent)) continue;
      // Drivers report an unknown speed as -1, which may show as 16 or 32 unsigned bits.
      const int64_t speed = number_in(interface / "speed");
      const bool is_known = speed > 0 && speed < UINT32_MAX && speed != UINT16_MAX;
      found_.nics.push_back({parent, interface.filename(), 0, is_known ? speed : 0});
    }
  }

  // Adds the device at the symbolic link `link`, and the switches above it, to the PCIe tree.
  // Returns the device's bus id, or its NUMA node if it is not on PCI.
  Inventory::Parent locate(const fs::path& link) {
    std::error_code error;
    const fs::path device = fs::canonical(link, error);
    if (error) return found_.default_numa_node();
    const std::vector<PciFunction> functions = pci_functions_from(device);
    const auto numa_node = static_cast<int>(number_in(
        (functions.empty() ? device : functions[0].folder) / "numa_node", kUnknownNumaNode));
    const bool is_known = numa_node != kUnknownNumaNode && found_.cores.contains(numa_node);
    Inventory::Parent parent = is_known ? numa_node : found_.default_numa_node();

    // Above the device, downstream ports alternate with the upstream ports of switches, and the
    // topmost function is a root port. Only the device and the upstream ports become nodes.
    for (size_t at = functions.size(); at-- > 0;) {
      if (at % 2 != 0 || (at != 0 && at + 1 == functions.size())) continue;
      const auto& [bus_id, folder] = functions[at];
      found_.pci_nodes.try_emplace(
          bus_id,
          Inventory::PciNode{parent, link_of(folder).limited_by(link_of(folder.parent_path())),
                             static_cast<uint32_t>(number_in(folder / "class")),
                             static_cast<uint32_t>(number_in(folder / "vendor"))});
      parent = bus_id;
    }
    return parent;
  }

  fs::path root_;
  Inventory found_;
};

}  // namespace

Inventory read_sysfs(const fs::path& root) { return SysfsReader(root).read(); }

}  // namespace mycoll
