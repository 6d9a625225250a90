#pragma once

#include <bitset>
#include <optional>
#include <utility>
#include <vector>

namespace mycoll {

// Which hosts of a group without a switch are joined by a cable.
class Cabling {
 public:
  static constexpr int kMostHosts = 64;
  using HostSet = std::bitset<kMostHosts>;

  // `neighbours` has, by host, the other hosts that it is joined to. The result is empty if all
  // pairs are joined, and if the cables leave some host cut off, since a router must then be
  // involved.
  static std::optional<Cabling> from(std::vector<HostSet> neighbours);

  // All hosts, from host 0, in an order in which each is joined to the next and the last to the
  // first. If none is found, the order of a walk along the cables that uses each at most once each
  // way.
  [[nodiscard]] std::vector<int> ring() const;
  // The hosts that a shortest way between two hosts passes through, in order.
  [[nodiscard]] std::vector<int> hosts_between(int from, int to) const;

 private:
  explicit Cabling(std::vector<HostSet> neighbours) : neighbours_(std::move(neighbours)) {}

  [[nodiscard]] int count() const { return static_cast<int>(neighbours_.size()); }
  [[nodiscard]] std::vector<int> depth_first_order() const;
  [[nodiscard]] std::optional<std::vector<int>> find_cycle() const;

  std::vector<HostSet> neighbours_;
};

}  // namespace mycoll
