#include "net/control/interfaces.h"

#include <ifaddrs.h>
#include <linux/if.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <tuple>

#include "base/error.h"
#include "base/text.h"

namespace mycoll {
namespace {

bool serves_containers(const std::string& name) {
  constexpr std::array kPrefixes{"docker", "br-",    "virbr", "cni",  "flannel",
                                 "cali",   "podman", "lxc",   "kube", "nodelocal"};
  return std::ranges::any_of(kPrefixes, [&](const char* start) { return name.starts_with(start); });
}

// IFF_LOWER_UP follows the carrier at once, whereas IFF_RUNNING may lag by a second.
bool is_nic(const ifaddrs& entry) {
  constexpr unsigned kOfSoftware = IFF_LOOPBACK | IFF_POINTOPOINT | IFF_NOARP;
  return (entry.ifa_flags & (kOfSoftware | IFF_LOWER_UP)) == IFF_LOWER_UP &&
         !serves_containers(entry.ifa_name);
}

int prefix_length_of(const ifaddrs& entry) {
  const std::optional<Address> mask = Address::from(entry.ifa_netmask);
  int length = 0;
  if (mask) {
    for (const uint8_t byte : mask->ip_bytes()) length += std::popcount(byte);
  }
  return length;
}

// Erases the unwanted items, unless that would leave none.
template <class Item, class Predicate>
void drop_if(std::vector<Item>& items, const Predicate& is_unwanted) {
  if (!std::ranges::all_of(items, is_unwanted)) std::erase_if(items, is_unwanted);
}

}  // namespace

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw_errno("getifaddrs");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<Address> address = Address::from(entry->ifa_addr);
    if (address && !address->needs_scope() && (entry->ifa_flags & IFF_UP) != 0) {
      interfaces.push_back({entry->ifa_name, *address, prefix_length_of(*entry), is_nic(*entry)});
    }
  }
  return interfaces;
}

std::vector<Interface> choose_interfaces(std::vector<Interface> all, const NameFilter& filter,
                                         const std::optional<Address>& towards_store,
                                         bool all_peers_are_here) {
  std::string names;
  for (const Interface& one : all)
    append_item(names, concat(one.name, ' ', one.address.ip()), ", ");
  require(!all.empty(), "no network interface is up and has an address");
  std::erase_if(all, [&](const Interface& one) { return !filter.accepts(one.name); });
  require(!all.empty(), filter.source(), " matches none of the interfaces: ", names);

  drop_if(all,
          [&](const Interface& one) { return one.address.is_loopback() != all_peers_are_here; });
  std::ranges::stable_sort(all, {}, [&](const Interface& one) {
    const bool leads_to_store = towards_store && towards_store->ip() == one.address.ip();
    return std::tuple(!leads_to_store, serves_containers(one.name), one.address.is_v6());
  });
  all.erase(all.begin() + static_cast<ptrdiff_t>(std::min(all.size(), kMaxAddresses)), all.end());
  return all;
}

std::vector<Address> worth_trying(std::vector<Address> theirs, const std::vector<Interface>& ours) {
  drop_if(theirs, [&](const Address& address) {
    return std::ranges::any_of(
        ours, [&](const Interface& own) { return own.address.ip() == address.ip(); });
  });
  return theirs;
}

}  // namespace mycoll
