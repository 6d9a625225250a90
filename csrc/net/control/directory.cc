#include "net/control/directory.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/per_process.h"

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

// The address of a NIC in `to` that shares a subnet with one in `from`.
std::optional<Address> address_next_to(const Listing& from, const Listing& to) {
  for (const Interface& theirs : to) {
    for (const Interface& own : from) {
      if (own.is_nic && theirs.is_nic && own.shares_subnet_with(theirs)) return theirs.address;
    }
  }
  return std::nullopt;
}

std::optional<Cabling> cabling_of(const std::vector<Listing>& nics_by_host) {
  std::vector<Cabling::HostSet> neighbours(nics_by_host.size());
  for (size_t host = 0; host < neighbours.size(); ++host) {
    for (const Interface& nic : nics_by_host[host]) {
      Cabling::HostSet subnet;
      for (size_t other = 0; other < neighbours.size(); ++other) {
        subnet[other] = std::ranges::any_of(nics_by_host[other], [&](const Interface& theirs) {
          return nic.shares_subnet_with(theirs);
        });
      }
      if (subnet.count() < neighbours.size()) neighbours[host] |= subnet.reset(host);
    }
  }
  // With unequal prefix lengths, only one end of a cable may have taken its subnet for the common
  // one.
  for (size_t host = 0; host < neighbours.size(); ++host) {
    for (size_t other = 0; other < host; ++other) {
      neighbours[host][other] = neighbours[other][host] =
          neighbours[host][other] && neighbours[other][host];
    }
  }
  return Cabling::from(std::move(neighbours));
}

// The process's directories that have a Cabling.
struct CabledDirectories {
  std::mutex mutex;
  std::vector<std::weak_ptr<const Directory>> all;
};

}  // namespace

std::shared_ptr<const Directory> Directory::make(const Credentials& credentials, Hosts hosts,
                                                 std::vector<std::string> listings,
                                                 std::vector<Interface> ours) {
  auto made = std::make_shared<const Directory>(credentials, std::move(hosts), std::move(listings),
                                                std::move(ours));
  if (!made->cabling_) return made;
  auto& cabled = per_process<CabledDirectories>();
  const std::scoped_lock lock(cabled.mutex);
  std::erase_if(cabled.all, [](const auto& other) { return other.expired(); });
  cabled.all.push_back(made);
  return made;
}

Directory::Directory(const Credentials& credentials, Hosts hosts, std::vector<std::string> listings,
                     std::vector<Interface> ours)
    : credentials_(credentials),
      hosts_(std::move(hosts)),
      listings_(std::move(listings)),
      ours_(std::move(ours)) {
  if (hosts_.count() > Cabling::kMostHosts) return;
  for (int host = 0; host < hosts_.count(); ++host) {
    Listing& nics = nics_by_host_.emplace_back(listing_of(hosts_.members(host).front()));
    std::erase_if(nics, [](const Interface& one) { return !one.is_nic; });
  }
  cabling_ = cabling_of(nics_by_host_);
}

std::vector<Route> Directory::routes_for(const ConnectionId& id) const {
  if (id.path != 0) {
    const std::vector<NicPair> pairs = nic_pairs_with(id.peer);
    if (id.path > std::ssize(pairs)) return {};
    return {{pairs[id.path - 1].theirs.address, pairs[id.path - 1].ours.address}};
  }
  const Listing theirs = listing_of(id.peer);
  std::vector<Address> addresses;
  for (const Interface& one : theirs) addresses.push_back(one.address);
  std::vector<Route> routes;
  for (const Address& address : worth_trying(std::move(addresses), ours_))
    routes.push_back({address});
  if (address_next_to(listing_of(credentials_.rank), theirs)) return routes;

  const auto add_route_through = [&](const Directory& directory) {
    if (std::optional<Route> route = directory.forwarded_route_to(theirs))
      routes.push_back(std::move(*route));
  };
  add_route_through(*this);
  auto& cabled = per_process<CabledDirectories>();
  const std::scoped_lock lock(cabled.mutex);
  for (const std::weak_ptr<const Directory>& entry : cabled.all) {
    if (const auto other = entry.lock(); other && other.get() != this) add_route_through(*other);
  }
  return routes;
}

std::vector<int> Directory::further_paths(int peer, const Socket& main) const {
  const std::vector<NicPair> pairs = nic_pairs_with(peer);
  if (pairs.empty()) return {};
  // The main path may use any of a NIC's addresses, and not the one that was paired.
  const auto nic_with = [&](int rank, const std::string& ip) {
    const Listing listing = listing_of(rank);
    const auto found =
        std::ranges::find(listing, ip, [](const Interface& one) { return one.address.ip(); });
    return found != listing.end() ? found->name : "";
  };
  const std::string our_nic = nic_with(credentials_.rank, main.own_address().ip());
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
  return pair_nics(listing_of(credentials_.rank), listing_of(peer), credentials_.rank < peer);
}

std::optional<int> Directory::cabled_host_with(const Address& address) const {
  for (int host = 0; cabling_ && host < hosts_.count(); ++host) {
    for (const Interface& nic : nics_by_host_[host]) {
      if (nic.address.ip() == address.ip()) return host;
    }
  }
  return std::nullopt;
}

std::optional<Route> Directory::forwarded_route_to(const Listing& target) const {
  const auto nic = std::ranges::find_if(target, &Interface::is_nic);
  const std::optional<int> end =
      nic != target.end() ? cabled_host_with(nic->address) : std::nullopt;
  if (!cabling_ || !end) return std::nullopt;
  std::vector<Route::Hop> hops;
  Listing previous = listing_of(credentials_.rank);
  for (const int host : cabling_->hosts_between(hosts_.host_of(credentials_.rank), *end)) {
    // Going by local rank spreads the work over the host's ranks.
    const int rank =
        hosts_.members(host)[hosts_.local_rank_of(credentials_.rank) % hosts_.size(host)];
    const Listing next = listing_of(rank);
    const std::optional<Address> address = address_next_to(std::exchange(previous, next), next);
    if (!address) return std::nullopt;
    hops.push_back({*address, credentials_, rank});
  }
  const std::optional<Address> address = address_next_to(previous, target);
  if (hops.empty() || !address) return std::nullopt;
  return Route{*address, std::nullopt, std::move(hops)};
}

}  // namespace mycoll
