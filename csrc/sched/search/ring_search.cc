// To find k rings of some speed, each resource gets room for as many rings as it can carry at that
// speed, and a depth-first search lays them one after another. For each k the speed is raised until
// that fails. The search is bounded by steps, not by time, so that all ranks find the same rings.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <tuple>

#include "sched/search/search.h"

namespace mycoll {
namespace {

constexpr int kStepsPerAttempt = 20'000;
constexpr double kRoundingSlack = 1.001;

class RingSearch {
 public:
  RingSearch(Fabric& fabric, const std::vector<int>& members, bool crosses_network)
      : fabric_(fabric), size_(static_cast<int>(members.size())), is_open_(crosses_network) {
    for (const int from : members) {
      for (const int to : members) {
        hops_.push_back({fabric.path(from, to), fabric.kind_between(from, to)});
        if (!is_open_) continue;
        Hop& closing = closings_.emplace_back(fabric.egress_path(from), PathKind::kNetwork);
        std::ranges::copy(fabric.ingress_path(to), std::back_inserter(closing.path));
      }
    }
    for (const std::vector<Hop>* hops : {&hops_, &closings_}) {
      for (const Hop& hop : *hops) resources_.insert(hop.path.begin(), hop.path.end());
    }
    find_cuts(members);
  }

  std::vector<RingOrder> run() {
    while (!attempt(1, 0)) ++most_detours_;
    std::vector<RingOrder> best = rings_;
    double best_bandwidth = 0;
    for (int count = 1; count <= kMostChannels; ++count) {
      for (const double speed : speeds_for(count)) {
        if (count * speed <= best_bandwidth * kRoundingSlack) continue;
        if (!attempt(count, speed)) break;
        best = rings_;
        best_bandwidth = count * speed;
      }
    }
    return best;
  }

 private:
  struct Hop {
    Path path;
    PathKind kind;

    // 1 for a hop between GPUs of a host that does not use NVLink, else 0.
    [[nodiscard]] int detours() const {
      return kind > PathKind::kNvLink && kind != PathKind::kNetwork ? 1 : 0;
    }
  };

  [[nodiscard]] const Hop& hop(int from, int to) const { return hops_[from * size_ + to]; }
  // The hop from a ring's last local rank back to its first. Across hosts, it stands for leaving
  // through one rank's NIC and entering through the other's.
  [[nodiscard]] const Hop& closing(int from, int to) const {
    return is_open_ ? closings_[from * size_ + to] : hop(from, to);
  }

  // Finds cuts: sets of resources of which every ring must use one, such as the NICs. A cut without
  // room for all rings refutes most attempts without a search.
  void find_cuts(const std::vector<int>& members) {
    if (!is_open_) return;
    cuts_.resize(2);
    for (const int rank : members) {
      const Path egress_path = fabric_.egress_path(rank);
      cuts_[0].insert(egress_path.back());
      cuts_[1].insert(fabric_.narrowest(egress_path));
    }
  }

  // The speeds worth trying for `count` rings, in rising order: those at which some resource is
  // exactly full.
  [[nodiscard]] std::set<double> speeds_for(int count) const {
    std::set<double> speeds;
    for (const uint32_t resource : resources_) {
      for (int users = 1; users <= count; ++users)
        speeds.insert(fabric_[resource].bandwidth / users);
    }
    return speeds;
  }

  // Tries to lay `count` rings of `speed` GB/s each into `rings_`. A speed of zero leaves room for
  // any ring.
  bool attempt(int count, double speed) {
    room_.assign(fabric_.size(), 0);
    for (const uint32_t resource : resources_) {
      const double room = speed > 0 ? fabric_[resource].bandwidth * kRoundingSlack / speed : size_;
      room_[resource] = static_cast<int>(std::min<double>(room, 2 * kMostChannels * size_));
    }
    const auto has_room = [&](const std::set<uint32_t>& cut) {
      int room = 0;
      for (const uint32_t resource : cut) room += room_[resource];
      return room >= count;
    };
    rings_.clear();
    wanted_ = count;
    steps_left_ = kStepsPerAttempt;
    return std::ranges::all_of(cuts_, has_room) && begin_ring();
  }

  bool begin_ring() {
    if (std::ssize(rings_) == wanted_) return true;
    // Across hosts, each ring first tries to enter at a different local rank.
    const int turn = static_cast<int>(rings_.size());
    for (int entry = 0; entry < (is_open_ ? size_ : 1); ++entry) {
      const int first = is_open_ ? (turn + entry) % size_ : 0;
      if (is_open_ && !can_close_at(first)) continue;
      rings_.push_back({first});
      if (extend(0)) return true;
      rings_.pop_back();
    }
    return false;
  }

  // Completes the ring being laid, which has `detours` hops outside NVLink so far, and then lays
  // the remaining rings. Returns whether that succeeded.
  bool extend(int detours) {
    if (--steps_left_ < 0) return false;
    const int first = rings_.back().front();
    const int last = rings_.back().back();
    if (std::ssize(rings_.back()) == size_) {
      return take(closing(last, first), detours, [&](int /*detours*/) { return begin_ring(); });
    }
    if (!can_close_at(first)) return false;
    return std::ranges::any_of(successors_of(last), [&](int next) {
      rings_.back().push_back(next);
      const bool is_done =
          take(hop(last, next), detours, [&](int so_far) { return extend(so_far); });
      if (!is_done) rings_.back().pop_back();
      return is_done;
    });
  }

  template <class Rest>
  bool take(const Hop& taken, int detours, const Rest& rest) {
    detours += taken.detours();
    if (detours > most_detours_ || room_on(taken) <= 0) return false;
    for (const uint32_t resource : taken.path) --room_[resource];
    if (rest(detours)) return true;
    for (const uint32_t resource : taken.path) ++room_[resource];
    return false;
  }

  // Whether some local rank that is not yet in the ring being laid has room for the closing hop to
  // `first`, and so could still be the ring's last.
  [[nodiscard]] bool can_close_at(int first) const {
    const bool is_begun = !rings_.empty() && std::ssize(rings_.back()) < size_;
    for (int last = 0; last < size_; ++last) {
      if (is_begun && std::ranges::count(rings_.back(), last) > 0) continue;
      if (room_on(closing(last, first)) > 0) return true;
    }
    return false;
  }

  // The local ranks that could follow `last` in the ring being laid, in the order to try them: by
  // kind of path, then by most room, then counting upwards from `last`.
  [[nodiscard]] std::vector<int> successors_of(int last) const {
    std::vector<int> local_ranks;
    for (int distance = 1; distance < size_; ++distance) {
      const int local_rank = (last + distance) % size_;
      if (std::ranges::count(rings_.back(), local_rank) == 0) local_ranks.push_back(local_rank);
    }
    std::ranges::sort(local_ranks, {}, [&](int next) {
      return std::tuple(hop(last, next).kind, -room_on(hop(last, next)),
                        (next + size_ - last) % size_);
    });
    return local_ranks;
  }

  [[nodiscard]] int room_on(const Hop& over) const {
    int room = kMostChannels;
    for (const uint32_t resource : over.path) room = std::min(room, room_[resource]);
    return room;
  }

  Fabric& fabric_;
  int size_;
  bool is_open_;  // Whether rings close over the network.
  std::vector<Hop> hops_;
  std::vector<Hop> closings_;
  std::set<uint32_t> resources_;
  std::vector<std::set<uint32_t>> cuts_;
  int most_detours_ = 0;

  // The current attempt.
  int wanted_ = 0;
  int steps_left_ = 0;
  std::vector<int> room_;  // By resource: how many more hops it can carry.
  std::vector<RingOrder> rings_;
};

}  // namespace

std::vector<RingOrder> search_rings(Fabric& fabric, const std::vector<int>& members,
                                    bool crosses_network) {
  return RingSearch(fabric, members, crosses_network).run();
}

}  // namespace mycoll
