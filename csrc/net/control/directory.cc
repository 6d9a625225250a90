#include "net/control/directory.h"

#include <utility>

namespace mycoll {
namespace {

static_assert(kMaxPaths == 1 + kMaxAddresses);

// Whether packets for their NIC would leave by ours. Within a subnet that can depend on the source
// address, as under the policy routing that clouds set up.
bool is_routed(const NicPair& pair) {
  if (pair.ours.shares_subnet_with(pair.theirs)) return true;
  const std::optional<Address> source = own_address_towards(pair.theirs.address);
  return source && source->ip() == pair.ours.address.ip();
}

}  // namespace

Directory::Directory(int rank, std::vector<std::string> listings, std::vector<Interface> ours)
    : rank_(rank), listings_(std::move(listings)), ours_(std::move(ours)) {}

std::vector<Route> Directory::routes_for(const ConnectionId& id) const {
  if (id.path != 0) {
    const std::vector<NicPair> pairs = nic_pairs_with(id.peer);
    if (id.path > std::ssize(pairs)) return {};
    return {{pairs[id.path - 1].theirs.address, pairs[id.path - 1].ours.address}};
  }
  std::vector<Address> addresses;
  for (const Interface& one : read_listing(listings_[id.peer])) addresses.push_back(one.address);
  std::vector<Route> routes;
  for (const Address& address : worth_trying(std::move(addresses), ours_))
    routes.push_back({address});
  return routes;
}

std::vector<int> Directory::further_paths(int peer, const Socket& main) const {
  const std::vector<NicPair> pairs = nic_pairs_with(peer);
  if (pairs.empty()) return {};
  // The main path may use any of a NIC's addresses, and not the one that was paired.
  const auto nic_with = [&](int rank, const std::string& ip) {
    const Listing listing = read_listing(listings_[rank]);
    const auto found =
        std::ranges::find(listing, ip, [](const Interface& one) { return one.address.ip(); });
    return found != listing.end() ? found->name : "";
  };
  const std::string our_nic = nic_with(rank_, main.own_address().ip());
  const std::string their_nic = nic_with(peer, main.peer_text());
  std::vector<int> paths;
  for (int path = 1; path <= std::ssize(pairs); ++path) {
    const NicPair& pair = pairs[path - 1];
    const bool is_main = pair.ours.name == our_nic && pair.theirs.name == their_nic;
    if (!is_main && is_routed(pair)) paths.push_back(path);
  }
  return paths;
}

std::vector<NicPair> Directory::nic_pairs_with(int peer) const {
  return pair_nics(read_listing(listings_[rank_]), read_listing(listings_[peer]), rank_ < peer);
}

}  // namespace mycoll
