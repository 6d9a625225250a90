#include "topo/cabling.h"

#include <algorithm>

namespace mycoll {
namespace {

// The lowest host of `hosts` from `first` on, or Cabling::kMostHosts if there is none.
int first_of(const Cabling::HostSet& hosts, int first = 0) {
  while (first < Cabling::kMostHosts && !hosts[first]) ++first;
  return first;
}

}  // namespace

std::optional<Cabling> Cabling::from(std::vector<HostSet> neighbours) {
  const size_t hosts = neighbours.size();
  const auto is_joined_to_all = [&](const HostSet& others) { return others.count() + 1 == hosts; };
  if (std::ranges::all_of(neighbours, is_joined_to_all)) return std::nullopt;
  Cabling cabling(std::move(neighbours));
  if (cabling.depth_first_order().size() < hosts) return std::nullopt;
  return cabling;
}

std::vector<int> Cabling::ring() const { return find_cycle().value_or(depth_first_order()); }

std::vector<int> Cabling::hosts_between(int from, int to) const {
  std::vector<int> next_towards_end(count(), -1);
  next_towards_end[to] = to;
  std::vector<int> reached{to};
  for (size_t at = 0; at < reached.size(); ++at) {
    for (int host = 0; host < count(); ++host) {
      if (!neighbours_[reached[at]][host] || next_towards_end[host] != -1) continue;
      next_towards_end[host] = reached[at];
      reached.push_back(host);
    }
  }
  std::vector<int> between;
  for (int host = next_towards_end[from]; host != to; host = next_towards_end[host])
    between.push_back(host);
  return between;
}

std::vector<int> Cabling::depth_first_order() const {
  std::vector<int> order{0};
  HostSet visited(1);
  for (std::vector<int> way{0}; !way.empty();) {
    const int next = first_of(neighbours_[way.back()] & ~visited);
    if (next == kMostHosts) {
      way.pop_back();
      continue;
    }
    visited.set(next);
    way.push_back(next);
    order.push_back(next);
  }
  return order;
}

// Backtracks for a fixed number of steps, not for a time, so that all ranks get the same result.
std::optional<std::vector<int>> Cabling::find_cycle() const {
  constexpr int kMostSteps = 100'000;
  std::vector<int> way{0};
  HostSet visited(1);
  int first_untried = 0;
  for (int step = 0; step < kMostSteps && !way.empty(); ++step) {
    if (std::ssize(way) == count() && neighbours_[way.back()][0]) return way;
    const int next = first_of(neighbours_[way.back()] & ~visited, first_untried);
    if (next == kMostHosts) {
      first_untried = way.back() + 1;
      visited.reset(way.back());
      way.pop_back();
    } else {
      first_untried = 0;
      visited.set(next);
      way.push_back(next);
    }
  }
  return std::nullopt;
}

}  // namespace mycoll
