#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

namespace mycoll {

// Which of a group's ranks share a host, and so can share memory. Hosts are numbered in the order
// of their lowest ranks, unless cabled_in() says otherwise.
class Hosts {
 public:
  // `labels` has an entry for each rank. Ranks with equal labels share a host.
  explicit Hosts(const std::vector<int>& labels) {
    std::map<int, int> numbers;
    for (const int label : labels) {
      const auto [entry, is_new] = numbers.try_emplace(label, count());
      if (is_new) members_.emplace_back();
      members_[entry->second].push_back(ranks());
      host_of_.push_back(entry->second);
    }
    min_size_ = ranks();
    for (int host = 0; host < count(); ++host) {
      min_size_ = std::min(min_size_, size(host));
      max_size_ = std::max(max_size_, size(host));
    }
  }

  // All ranks on one host.
  static Hosts one(int ranks) { return Hosts(std::vector<int>(ranks)); }
  // Each rank on a host of its own.
  static Hosts one_each(int ranks) {
    std::vector<int> labels(ranks);
    std::iota(labels.begin(), labels.end(), 0);
    return Hosts(labels);
  }

  // These hosts without a switch between them, renumbered so that ring algorithms follow the
  // cables. `order` lists the present numbers along the cables.
  [[nodiscard]] Hosts cabled_in(const std::vector<int>& order) const {
    Hosts cabled = *this;
    cabled.is_switched_ = false;
    for (int host = 0; host < count(); ++host) {
      cabled.members_[host] = members(order[host]);
      for (const int rank : cabled.members_[host]) cabled.host_of_[rank] = host;
    }
    return cabled;
  }
  // Each rank on a host of its own, in the order of these hosts if they are not switched.
  [[nodiscard]] Hosts split() const {
    if (is_switched_) return one_each(ranks());
    std::vector<int> order;
    for (const std::vector<int>& ranks : members_)
      order.insert(order.end(), ranks.begin(), ranks.end());
    return one_each(ranks()).cabled_in(order);
  }

  // Whether every host reaches every other directly. If not, only consecutive ones are expected to.
  [[nodiscard]] bool is_switched() const { return is_switched_; }
  [[nodiscard]] int count() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] int ranks() const { return static_cast<int>(host_of_.size()); }
  [[nodiscard]] int host_of(int rank) const { return host_of_[rank]; }
  [[nodiscard]] bool share_host(int a, int b) const { return host_of(a) == host_of(b); }

  // The ranks on `host`, in rising order. A rank's index among them is its local rank.
  [[nodiscard]] const std::vector<int>& members(int host) const { return members_[host]; }
  [[nodiscard]] int size(int host) const { return static_cast<int>(members(host).size()); }
  [[nodiscard]] int local_rank_of(int rank) const {
    const std::vector<int>& all = members(host_of(rank));
    return static_cast<int>(std::ranges::lower_bound(all, rank) - all.begin());
  }
  // The other ranks on the host of `rank`.
  [[nodiscard]] std::vector<int> local_peers_of(int rank) const {
    std::vector<int> local_peers = members(host_of(rank));
    std::erase(local_peers, rank);
    return local_peers;
  }

  // The number of ranks on the smallest host.
  [[nodiscard]] int min_size() const { return min_size_; }
  // The number of ranks on the largest host.
  [[nodiscard]] int max_size() const { return max_size_; }

 private:
  std::vector<int> host_of_;
  std::vector<std::vector<int>> members_;
  int min_size_ = 0;
  int max_size_ = 0;
  bool is_switched_ = true;
};

}  // namespace mycoll
