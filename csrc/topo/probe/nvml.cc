// NVML is declared here rather than included, since builds without a CUDA toolkit lack its header.

#include "topo/probe/nvml.h"

#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <cstring>

#include "base/text.h"

namespace mycoll {
namespace {

using NvmlDevice = void*;

struct NvmlPciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> bus_id;
};
static_assert(offsetof(NvmlPciInfo, bus_id) == 36 && sizeof(NvmlPciInfo) == 68);

constexpr int kNvLinkCapabilityP2p = 0;
// What is at the far end of an NVLink.
constexpr int kRemoteSwitch = 2;
constexpr int kRemoteUnknown = 0xff;

template <size_t kBytes>
std::string_view text_of(const std::array<char, kBytes>& buffer) {
  return trimmed({buffer.data(), strnlen(buffer.data(), kBytes)});
}

// A session with NVML. The library counts its users, so others in this process are not disturbed.
class Nvml {
 public:
  explicit Nvml(const NvmlSymbols& symbols) : symbols_(symbols), is_open_(call("nvmlInit_v2")) {}
  ~Nvml() {
    if (is_open_) call("nvmlShutdown");
  }
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;

  Inventory::ByBusId<NvmlDevice> devices() {
    Inventory::ByBusId<NvmlDevice> devices;
    const unsigned count = is_open_ ? integer("nvmlDeviceGetCount_v2").value_or(0) : 0;
    for (unsigned index = 0; index < count; ++index) {
      NvmlDevice device = nullptr;
      if (!call("nvmlDeviceGetHandleByIndex_v2", index, &device)) continue;
      const std::string id = bus_id("nvmlDeviceGetPciInfo_v3", device);
      if (!id.empty()) devices[id] = device;
    }
    return devices;
  }

  // `gpus` has those that are hidden from NVML too, so that a link to one of them is not mistaken
  // for a link to an NVSwitch.
  Inventory::Gpu gpu(NvmlDevice device, const Inventory::ByBusId<Inventory::Gpu>& gpus) {
    Inventory::Gpu gpu;
    gpu.name = text("nvmlDeviceGetName", device);
    gpu.uuid = text("nvmlDeviceGetUUID", device);
    int major = 0;
    int minor = 0;
    if (call("nvmlDeviceGetCudaComputeCapability", device, &major, &minor)) {
      gpu.architecture = 10 * major + minor;
    }
    for (unsigned link = 0; link < kMaxNvLinks; ++link) {  // Links that the GPU lacks fail.
      if (integer("nvmlDeviceGetNvLinkState", device, link).value_or(0) == 0) continue;
      if (integer("nvmlDeviceGetNvLinkCapability", device, link, kNvLinkCapabilityP2p) == 0) {
        continue;
      }
      const std::string target = bus_id("nvmlDeviceGetNvLinkRemotePciInfo_v2", device, link);
      const int kind =
          integer("nvmlDeviceGetNvLinkRemoteDeviceType", device, link).value_or(kRemoteUnknown);
      const bool may_be_switch = kind == kRemoteSwitch || kind == kRemoteUnknown;
      gpu.add({target, 1, may_be_switch && !gpus.contains(target)});
    }
    gpu.lacks_nvlinks = gpu.nvlinks.empty();
    return gpu;
  }

  PcieLink pcie_link(NvmlDevice device) {
    return PcieLink::plausible(integer("nvmlDeviceGetMaxPcieLinkGeneration", device).value_or(0),
                               integer("nvmlDeviceGetMaxPcieLinkWidth", device).value_or(0));
  }

 private:
  // Returns whether the function exists and has succeeded.
  template <class... Arguments>
  bool call(const char* name, Arguments... arguments) {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(symbols_(name));
    return function != nullptr && function(arguments...) == 0;
  }

  // For a function whose last parameter receives an int, an unsigned or an enum.
  template <class... Arguments>
  std::optional<int> integer(const char* name, Arguments... arguments) {
    int result = 0;
    return call(name, arguments..., &result) ? std::optional(result) : std::nullopt;
  }

  // For a function whose last parameter receives an NvmlPciInfo. Empty if unknown or masked.
  template <class... Arguments>
  std::string bus_id(const char* name, Arguments... arguments) {
    NvmlPciInfo info{};
    if (!call(name, arguments..., &info) || is_masked_bus_id(text_of(info.bus_id))) return "";
    return parse_bus_id(text_of(info.bus_id)).value_or("");
  }

  std::string text(const char* name, NvmlDevice device) {
    std::array<char, 96> buffer{};
    const bool has_text = call(name, device, buffer.data(), unsigned{sizeof(buffer)});
    return std::string(has_text ? text_of(buffer) : "");
  }

  const NvmlSymbols& symbols_;
  bool is_open_;
};

}  // namespace

NvmlSymbols installed_nvml() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  return
      [library](const char* name) { return library != nullptr ? dlsym(library, name) : nullptr; };
}

void add_gpus_from_nvml(const NvmlSymbols& symbols, Inventory& inventory) {
  Nvml nvml(symbols);
  const Inventory::ByBusId<NvmlDevice> devices = nvml.devices();
  for (const auto& [bus_id, device] : devices) inventory.add_gpu(bus_id);
  for (const auto& [bus_id, device] : devices) {
    inventory.gpus.at(bus_id) = nvml.gpu(device, inventory.gpus);
    PcieLink& link = inventory.pci_nodes.at(bus_id).link;
    link = link.completed_by(nvml.pcie_link(device));
  }
}

}  // namespace mycoll
