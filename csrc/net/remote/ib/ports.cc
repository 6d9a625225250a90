// Finds the RDMA ports that a rank may use.

#include <algorithm>
#include <array>
#include <bit>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>

#include "base/per_process.h"
#include "base/text.h"
#include "net/rdma_ports.h"
#include "net/remote/ib/verbs_api.h"

namespace mycoll {
namespace {

// Opens a device, or returns the Adapter that another group of this process has open for it.
std::shared_ptr<Adapter> open_adapter(ibv_device* device) {
  struct Open {
    std::mutex mutex;
    std::map<std::string, std::weak_ptr<Adapter>> by_name;
  };
  auto& open = per_process<Open>();
  const std::scoped_lock lock(open.mutex);
  std::shared_ptr<Adapter> adapter = open.by_name[device->name].lock();
  if (!adapter) open.by_name[device->name] = adapter = std::make_shared<Adapter>(device);
  return adapter;
}

// Reads an entry of the port's GID table. One that cannot be read is returned as empty.
Gid read_gid(const RdmaPort& port, int index) {
  ibv_context* context = port.adapter->context.get();
  Gid gid{.index = index};
  ibv_gid_entry entry{};
  if (verbs()._ibv_query_gid_ex != nullptr) {
    if (verbs()._ibv_query_gid_ex(context, port.number, index, &entry, 0, sizeof(entry)) != 0) {
      return gid;
    }
    gid.is_roce_v2 = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
  } else {
    if (verbs().ibv_query_gid(context, port.number, index, &entry.gid) != 0) return gid;
    std::string type;
    std::ifstream file(concat(context->device->ibdev_path, "/ports/", int{port.number},
                              "/gid_attrs/types/", index));
    gid.is_roce_v2 = std::getline(file, type) && type.ends_with("v2");
  }
  std::ranges::copy(entry.gid.raw, gid.bytes.begin());
  return gid;
}

Gid gid_for(const RdmaPort& port, int entries, const NetworkSettings& settings) {
  // A configured index is meant for the cluster's RoCE ports. An InfiniBand port uses GID 0, unless
  // the subnet manager has put one for routing behind it.
  if (!port.is_ethernet) {
    const Gid routable = entries > 1 ? read_gid(port, 1) : Gid();
    return floating_lid_in(routable) != 0 ? routable : read_gid(port, 0);
  }
  if (settings.gid_index) {
    const Gid gid = read_gid(port, *settings.gid_index);
    if (gid.bytes != Gid().bytes) return gid;
    throw Error(settings.gid_index_source + " names an empty entry");
  }
  std::vector<Gid> table;
  table.reserve(entries);
  for (int index = 0; index < entries; ++index) table.push_back(read_gid(port, index));
  if (const std::optional<Gid> gid = choose_gid(table)) return *gid;
  throw Error("its network interface has no address but IPv6's link-local one");
}

// The port's rate in Gb/s. `active_speed` and `active_width` each have one bit set, whose position
// indexes a table.
double gigabits_of(const ibv_port_attr& attributes) {
  constexpr std::array kPerLane{2.5, 5.0, 10.0, 10.0, 14.0, 25.0, 50.0, 100.0, 200.0};
  constexpr std::array kLanes{1, 4, 8, 12, 2};
  const auto pick = [](const auto& table, uint8_t bit) {
    return table.at(std::min<size_t>(std::countr_zero(bit), table.size() - 1));
  };
  return pick(kPerLane, attributes.active_speed) * pick(kLanes, attributes.active_width);
}

RdmaPort describe_port(ibv_device* device, const std::shared_ptr<Adapter>& adapter, uint8_t number,
                       const NetworkSettings& settings) {
  const ibv_port_attr attributes = adapter->query_port(number);
  if (attributes.state != IBV_PORT_ACTIVE) throw Error("it is not active");
  RdmaPort port{.name = concat(device->name, ':', int{number}),
                .gigabits = gigabits_of(attributes),
                .adapter = adapter,
                .number = number,
                .is_ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET,
                .needs_global_route = (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0,
                .lid = attributes.lid,
                .mtu = static_cast<uint8_t>(attributes.active_mtu),
                .max_message_bytes = attributes.max_msg_sz,
                .gid = {}};
  port.gid = gid_for(port, attributes.gid_tbl_len, settings);
  return port;
}

void add_ports_of(ibv_device* device, const NetworkSettings& settings, uint8_t& rails,
                  RdmaPorts& ports) {
  const auto pass_over = [&](const std::string& name, const Error& error) {
    append_item(ports.why_none, concat(name, ": ", error.what()), ", ");
  };
  try {
    const std::shared_ptr<Adapter> adapter = open_adapter(device);
    for (int number = 1; number <= adapter->limits.phys_port_cnt; ++number) {
      const uint8_t rail = rails++;  // Also for unused ports, so that they do not shift the others.
      if (!settings.adapters.accepts(device->name, number)) continue;
      try {
        ports.usable.push_back(describe_port(device, adapter, number, settings));
        ports.usable.back().rail = rail;
      } catch (const Error& error) {
        pass_over(concat(device->name, ':', number), error);
      }
    }
  } catch (const Error& error) {
    pass_over(device->name, error);
  }
}

// Device names follow the order in which drivers load, which may differ between identical hosts.
std::pair<std::string, std::string> pci_address_and_name_of(const ibv_device* device) {
  std::error_code has_none;
  const std::filesystem::path link = std::filesystem::path(device->ibdev_path) / "device";
  return {std::filesystem::read_symlink(link, has_none).filename(), device->name};
}

}  // namespace

bool is_reported_down(const RdmaPort& port, const Log& log) {
  port.adapter->read_events(log);
  return port.adapter->is_port_down.at(port.number);
}

std::string why_unusable(const RdmaPort& port) {
  const Adapter& adapter = *port.adapter;
  if (adapter.has_failed) return concat("the device of its RDMA port ", port.name, " has failed");
  const bool is_down = adapter.is_port_down.at(port.number) ||
                       adapter.query_port(port.number).state != IBV_PORT_ACTIVE;
  return is_down ? concat("its RDMA port ", port.name, " is down") : "";
}

bool is_built_with_verbs() { return true; }

RdmaPorts find_rdma_ports(const Settings& settings) {
  try {
    verbs();
  } catch (const Error& error) {
    return no_rdma_ports(error.what(), settings.log);
  }
  int count = 0;
  const std::unique_ptr<ibv_device*, VerbsReleaser<&Verbs::ibv_free_device_list>> list(
      verbs().ibv_get_device_list(&count));
  if (!list || count == 0) return {{}, "there is no RDMA device"};

  RdmaPorts ports;
  std::string names;
  std::vector<ibv_device*> devices(list.get(), list.get() + count);
  std::ranges::sort(devices, {}, pci_address_and_name_of);
  for (uint8_t rails = 0; ibv_device* device : devices) {
    append_item(names, device->name, ", ");
    add_ports_of(device, settings.network, rails, ports);
  }
  if (ports.usable.empty() && ports.why_none.empty()) {
    ports.why_none = concat(settings.network.adapters.source(), " matches no port of ", names);
  }
  if (ports.usable.empty()) return no_rdma_ports(ports.why_none, settings.log);
  return ports;
}

}  // namespace mycoll
