#include "topo/probe/topology_file.h"

#include <algorithm>
#include <array>
#include <iomanip>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "topo/probe/xml.h"

namespace mycoll {
namespace {

constexpr size_t kMaxGpusInFile = 64;
constexpr size_t kMaxNicsInFile = 256;
constexpr size_t kMaxNumaNodesInFile = 256;
constexpr size_t kMaxPciNodesInFile = 1024;
constexpr size_t kMaxCoresInFile = 8192;
constexpr int kMaxMegabits = 100'000'000;

// The top two bytes of a PCI class.
constexpr uint32_t kInfinibandSubclass = 0x0207;
constexpr uint32_t kVgaSubclass = 0x0300;

// Each element that mycoll reads, with an element that may hold it.
constexpr auto kPlacements = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"system", ""},
    {"cpu", "system"},
    {"pci", "cpu"},
    {"pci", "pci"},
    {"gpu", "pci"},
    {"nvlink", "gpu"},
    {"nic", "cpu"},
    {"nic", "pci"},
    {"net", "nic"},
});

std::vector<const XmlElement*> children_of(const XmlElement& element, std::string_view tag) {
  std::vector<const XmlElement*> children;
  for (const XmlElement& child : element.children) {
    if (child.tag == tag) children.push_back(&child);
  }
  return children;
}

void check_room(const XmlElement& element, size_t found, size_t most, std::string_view what) {
  if (found >= most) element.fail(concat("more than ", most, ' ', what));
}

std::optional<int> numa_id_in(const XmlElement& cpu) {
  return cpu.number("numaid", kUnknownNumaNode, 65535);
}

// Empty if the attribute is absent.
std::string bus_id_in(const XmlElement& element, std::string_view name) {
  if (element.value(name).empty()) return "";
  const std::optional<std::string> bus_id = parse_bus_id(element.value(name));
  if (!bus_id) element.reject(name, "a bus id such as 0000:3b:00.0");
  return *bus_id;
}

// Reads an affinity mask: hexadecimal 32-bit words between commas, with the highest first.
std::vector<int> cores_of(const XmlElement& cpu) {
  const std::string mask = in_lower_case(std::string(cpu.value("affinity")));
  std::string digits;
  for (const std::string_view word : split(without_prefix(mask, "0x"), ',')) {
    digits.append(8 - std::min<size_t>(trimmed(word).size(), 8), '0').append(trimmed(word));
  }
  std::vector<int> cores;
  for (size_t at = 0; at < digits.size(); ++at) {
    const auto bits = parse_number<unsigned>({&digits[digits.size() - 1 - at], 1}, 16);
    if (!bits || (*bits != 0 && 4 * at >= kMaxCoresInFile)) {
      cpu.reject("affinity", concat("a hexadecimal mask of up to ", kMaxCoresInFile, " cores"));
    }
    for (size_t bit = 0; bit < 4; ++bit) {
      if ((*bits >> bit & 1) != 0) cores.push_back(static_cast<int>(4 * at + bit));
    }
  }
  return cores;
}

bool looks_like_a_gpu(const Inventory::PciNode& node) {
  if (node.pci_class >> 16 != kDisplayClass) return false;
  if (node.vendor != 0 && node.vendor != 0xffff) return node.vendor == kNvidiaVendor;
  // Workstation cards share their class with the VGA chip of a BMC, which has one lane.
  return node.pci_class >> 8 != kVgaSubclass || node.link.width > 1;
}

class TopologyReader {
 public:
  Inventory read(const XmlElement& system, const std::string& file) && {
    if (system.tag != "system") {
      system.fail(concat("the root is <", excerpt(system.tag), ">, but a topology's is <system>"));
    }
    reserve_ids_below(system);
    for (const XmlElement* cpu : children_of(system, "cpu")) add_cpu(*cpu);
    // Only now is it known which targets of NVLinks are GPUs.
    for (const auto& [bus_id, gpu] : gpu_elements_) describe(*gpu, found_.gpus.at(bus_id));
    found_.file = file;
    found_.normalise();
    return std::move(found_);
  }

 private:
  // Notes the ids that the file uses, so that those made up for elements without one differ.
  // Unknown elements are skipped. A known one in the wrong place is an error, since skipping it
  // would lose a device.
  void reserve_ids_below(const XmlElement& element) {
    for (const XmlElement& child : element.children) {
      if (std::ranges::count(kPlacements | std::views::keys, child.tag) == 0) continue;
      const std::pair<std::string_view, std::string_view> placement(child.tag, element.tag);
      if (std::ranges::count(kPlacements, placement) == 0) {
        child.fail(concat('<', child.tag, "> does not belong in <", element.tag, '>'));
      }
      if (child.tag == "pci") taken_ids_.insert(bus_id_in(child, "busid"));
      if (child.tag == "cpu") taken_ids_.insert(numa_id_in(child).value_or(kUnknownNumaNode));
      reserve_ids_below(child);
    }
  }

  int spare_numa_id() {
    int id = 0;
    while (!taken_ids_.insert(id).second) ++id;
    return id;
  }

  std::string spare_bus_id() {
    while (true) {
      const int number = made_up_bus_ids_++;
      std::string id = concat("eeee:", std::hex, std::setfill('0'), std::setw(2), number / 32, ':',
                              std::setw(2), number % 32, ".0");
      if (!taken_ids_.contains(id)) return id;
    }
  }

  void add_cpu(const XmlElement& cpu) {
    check_room(cpu, found_.cores.size(), kMaxNumaNodesInFile, "NUMA nodes");
    const std::optional<int> given = numa_id_in(cpu);
    const int id = given ? *given : spare_numa_id();
    if (found_.cores.contains(id)) cpu.fail(concat("NUMA node ", id, " appears twice"));
    found_.cores[id] = cores_of(cpu);
    for (const XmlElement* nic : children_of(cpu, "nic")) add_nic(*nic, id, false);
    for (const XmlElement* pci : children_of(cpu, "pci")) add_pci(*pci, id);
  }

  void add_pci(const XmlElement& pci, const Inventory::Parent& parent) {
    check_room(pci, found_.pci_nodes.size(), kMaxPciNodesInFile, "PCI devices");
    std::string bus_id = bus_id_in(pci, "busid");
    if (bus_id.empty()) bus_id = spare_bus_id();
    if (found_.pci_nodes.contains(bus_id)) pci.fail(concat("bus id ", bus_id, " appears twice"));
    const int width = pci.number("link_width", 0, 255).value_or(0);
    const Inventory::PciNode& node =
        found_.pci_nodes[bus_id] = {parent, PcieLink::from_speed(pci.text("link_speed"), width),
                                    pci.hexadecimal("class", 6), pci.hexadecimal("vendor", 4)};
    const bool is_infiniband = node.pci_class >> 8 == kInfinibandSubclass;

    const auto gpus = children_of(pci, "gpu");
    const auto nics = children_of(pci, "nic");
    const auto below = children_of(pci, "pci");
    // Cloud vendors' files often have bare <pci> leaves, whose class alone says what they are.
    if (gpus.empty() && nics.empty() && below.empty()) {
      if (looks_like_a_gpu(node)) add_gpu(pci, bus_id);
      if (node.pci_class >> 16 == kNetworkClass) add_nic({"nic", pci.place}, bus_id, is_infiniband);
    }
    for (const XmlElement* gpu : gpus) {
      add_gpu(*gpu, bus_id);
      gpu_elements_[bus_id] = gpu;
    }
    for (const XmlElement* nic : nics) add_nic(*nic, bus_id, is_infiniband);
    for (const XmlElement* child : below) add_pci(*child, bus_id);
  }

  void add_gpu(const XmlElement& element, const std::string& bus_id) {
    check_room(element, found_.gpus.size(), kMaxGpusInFile, "GPUs");
    if (found_.gpus.contains(bus_id)) element.fail(concat("a second GPU has bus id ", bus_id));
    found_.add_gpu(bus_id);
  }

  void add_nic(const XmlElement& nic, const Inventory::Parent& parent, bool is_infiniband) {
    const XmlElement unnamed{"net", nic.place};
    std::vector<const XmlElement*> nets = children_of(nic, "net");
    if (nets.empty()) nets.push_back(&unnamed);
    for (const XmlElement* net : nets) {
      check_room(*net, found_.nics.size(), kMaxNicsInFile, "NICs");
      const bool is_rdma = is_infiniband || net->text("gdr") == "1";
      const int port = net->number("port", -1, 255).value_or(is_rdma ? 1 : 0);
      const int speed = net->number("speed", -1, kMaxMegabits).value_or(0);
      found_.nics.push_back({parent, net->text("name"), std::max(port, 0), std::max(speed, 0)});
    }
  }

  void describe(const XmlElement& element, Inventory::Gpu& gpu) const {
    gpu.name = element.text("name");
    gpu.architecture = element.number("sm", 0, 9999).value_or(0);
    gpu.uuid = element.text("uuid");
    gpu.cuda_index = element.number("cuda_index", 0, 1023);
    int total = 0;
    for (const XmlElement* nvlink : children_of(element, "nvlink")) {
      const std::string target =
          is_masked_bus_id(nvlink->value("target")) ? "" : bus_id_in(*nvlink, "target");
      const uint32_t target_class = nvlink->hexadecimal("tclass", 6);
      const bool may_be_switch = target_class == 0 || target_class == kNvSwitchClass;
      const int count = nvlink->number("count", 0, kMaxNvLinks).value_or(1);
      gpu.add({target, count, may_be_switch && !found_.gpus.contains(target)});
      total += count;
      if (total > kMaxNvLinks)
        nvlink->fail(concat("a GPU has more than ", kMaxNvLinks, " NVLinks"));
    }
  }

  Inventory found_;
  std::map<std::string, const XmlElement*> gpu_elements_;  // By bus id.
  std::set<Inventory::Parent> taken_ids_;
  int made_up_bus_ids_ = 0;
};

}  // namespace

Inventory parse_topology(const std::string& bytes, const std::string& file) {
  return TopologyReader().read(parse_xml(bytes, file), file);
}

Inventory read_topology_file(const std::string& file) {
  return TopologyReader().read(read_xml(file), file);
}

}  // namespace mycoll
