// Hierarchical: direct exchanges inside each host, and rings between the hosts.
//
// There are as many rings, called rails, as the smallest host has ranks. Rail r joins local rank r
// of every host, called that rail's handler on the host, so rails can use different NICs. A host
// combines its contributions to a part before that part moves on, and shares what arrives among its
// ranks. No byte therefore enters a host twice in one direction of the ring, and a rank talks to
// two others beyond its host however many hosts there are.

#include <optional>

#include "sched/algorithms/algorithms.h"
#include "sched/algorithms/direct.h"

namespace mycoll {
namespace {

// The part that each rail carries in one hop, if any.
using Load = std::vector<std::optional<int>>;

class Rails {
 public:
  Rails(PlanBuilder& plan, const PlanRequest& self)
      : plan_(plan),
        self_(self),
        hosts_(self.hosts()),
        host_(hosts_.host_of(self.rank)),
        members_(hosts_.members(host_)),
        local_rank_(hosts_.local_rank_of(self.rank)),
        rails_(hosts_.min_size()) {}

  // A reduce-scatter round the rails leaves each handler with one reduced chunk of the buffer, and
  // an all-gather round the rails then distributes the chunks.
  void all_reduce() {
    const auto chunks_of = [&](int behind) { return chunks_from(host_behind(behind) * rails_); };
    for (int hop = 1; hop < hosts_.count(); ++hop) reduce_and_pass_on(chunks_of(hop), hop == 1);
    const Load own = chunks_of(0);
    reduce(own, false, [&](int part) { return spread(part, true); });
    collect(own);
    for (int hop = 1; hop < hosts_.count(); ++hop) receive(chunks_of(hop), !is_last(hop));
  }

  // Each round serves one rank per rail on every host, so a host with more ranks than rails takes
  // several rounds.
  void reduce_scatter() {
    for (int first = 0; first < hosts_.max_size(); first += rails_) {
      for (int hop = 1; hop < hosts_.count(); ++hop) {
        reduce_and_pass_on(ranks_of(host_behind(hop), first), hop == 1);
      }
      reduce(ranks_of(host_, first), false,
             [&](int owner) { return Operands{owner == self_.rank ? output(0) : peer(owner)}; });
      if (is_served_in_round(first)) plan_.copy(peer(own_handler()), {output(0)});
      plan_.next_stage();
    }
  }

  void all_gather() {
    for (int first = 0; first < hosts_.max_size(); first += rails_) {
      if (is_served_in_round(first))
        plan_.copy(input(0), {peer(own_handler()), output(self_.rank)});
      plan_.next_stage();
      Load load = ranks_of(host_, first);
      if (const std::optional<int> owner = own_part(load)) {
        plan_.copy(*owner == self_.rank ? input(0) : peer(*owner), spread(*owner, true, *owner));
      }
      std::ranges::replace(load, std::optional(self_.rank), std::optional<int>());
      collect(load);
      for (int hop = 1; hop < hosts_.count(); ++hop) {
        receive(ranks_of(host_behind(hop), first), !is_last(hop));
      }
    }
  }

  // The rails become chains that start at the root's host.
  void broadcast() {
    const int root = self_.root;
    const Load load = chunks_from(0);
    if (host_ != hosts_.host_of(root))
      return receive(load, host_behind(-1) != hosts_.host_of(root));
    if (self_.rank == root) {
      for_other_rails(load,
                      [&](int part, int handler) { plan_.copy(input(part), {peer(handler)}); });
      plan_.next_stage();
      if (is_handler())
        plan_.copy(input(local_rank_), peers(hosts_.local_peers_of(root)) + peer(next()));
      return;
    }
    if (is_handler()) plan_.copy(peer(root), spread(local_rank_, true, root));
    collect(load);
  }

  // The rails become chains that end at the root's host.
  void reduce_to_root() {
    const int root = self_.root;
    const Load load = chunks_from(0);
    if (host_ != hosts_.host_of(root)) {
      return reduce_and_pass_on(load, host_behind(1) == hosts_.host_of(root));
    }
    reduce(load, false,
           [&](int part) { return Operands{self_.rank == root ? output(part) : peer(root)}; });
    if (self_.rank == root) collect(load);
  }

 private:
  [[nodiscard]] int host_behind(int hops) const {
    return (host_ + hosts_.count() - hops) % hosts_.count();
  }
  [[nodiscard]] bool is_last(int hop) const { return hop + 1 == hosts_.count(); }
  [[nodiscard]] bool is_handler() const { return local_rank_ < rails_; }
  [[nodiscard]] int previous() const { return hosts_.members(host_behind(1))[local_rank_]; }
  [[nodiscard]] int next() const { return hosts_.members(host_behind(-1))[local_rank_]; }
  [[nodiscard]] int own_handler() const { return members_[local_rank_ % rails_]; }
  // Whether this rank is no handler, and its own part travels in the round that starts at local
  // rank `first`.
  [[nodiscard]] bool is_served_in_round(int first) const {
    return !is_handler() && local_rank_ - local_rank_ % rails_ == first;
  }

  [[nodiscard]] Load chunks_from(int first) const {
    Load load;
    for (int rail = 0; rail < rails_; ++rail) load.emplace_back(first + rail);
    return load;
  }
  // The parts that belong to a host's ranks, one for each rail, from local rank `first` on.
  [[nodiscard]] Load ranks_of(int host, int first) const {
    Load load(rails_);
    for (int rail = 0; rail < rails_ && first + rail < hosts_.size(host); ++rail) {
      load[rail] = hosts_.members(host)[first + rail];
    }
    return load;
  }
  [[nodiscard]] std::optional<int> own_part(const Load& load) const {
    return is_handler() ? load[local_rank_] : std::nullopt;
  }

  template <class Action>
  void for_other_rails(const Load& load, const Action& action) const {
    for (int rail = 0; rail < rails_; ++rail) {
      const std::optional<int> part = load[rail];
      if (part && rail != local_rank_) action(*part, members_[rail]);
    }
  }

  // The destinations to which a handler writes a finished part: its output, the host's other ranks
  // except `source`, which has the part already, and the next host if `goes_on`.
  [[nodiscard]] Operands spread(int part, bool goes_on, int source = -1) const {
    Operands destinations{output(part)};
    if (goes_on) destinations.push_back(peer(next()));
    for (const int rank : members_) {
      if (rank != self_.rank && rank != source) destinations.push_back(peer(rank));
    }
    return destinations;
  }

  // Reduces each rail's part over this host, at the rail's handler. Unless the sum `starts_here`,
  // the handler also adds the partial from the previous host.
  template <class DestinationsOf>
  void reduce(const Load& load, bool starts_here, const DestinationsOf& destinations_of) {
    for_other_rails(load,
                    [&](int part, int handler) { contribute(plan_, self_, part, {handler}); });
    plan_.next_stage();
    if (const std::optional<int> part = own_part(load)) {
      Operands sources = contributions(self_, *part, members_);
      if (!starts_here) sources.insert(sources.begin(), partial(previous()));
      plan_.fold(sources, destinations_of(*part));
    }
    plan_.next_stage();
  }

  void reduce_and_pass_on(const Load& load, bool starts_here) {
    reduce(load, starts_here, [&](int /*part*/) { return Operands{partial(next())}; });
  }

  // Receives the finished parts that the host's other handlers have sent to this rank.
  void collect(const Load& load) {
    plan_.next_stage();
    for_other_rails(load,
                    [&](int part, int handler) { plan_.copy(peer(handler), {output(part)}); });
    plan_.next_stage();
  }

  void receive(const Load& load, bool goes_on) {
    if (const std::optional<int> part = own_part(load)) {
      plan_.copy(peer(previous()), spread(*part, goes_on));
    }
    collect(load);
  }

  PlanBuilder& plan_;
  const PlanRequest& self_;
  const Hosts& hosts_;
  int host_;
  const std::vector<int>& members_;
  int local_rank_;
  int rails_;
};

int chunks_for(const PlanRequest& self) {
  if (self.collective == Collective::kAllReduce)
    return self.hosts().min_size() * self.hosts().count();
  return is_in_place(self.collective) ? self.hosts().min_size() : 1;
}

Plan plan_hierarchical(const PlanRequest& self) {
  PlanBuilder plan(chunks_for(self));
  if (reduces(self.collective)) plan.expect_partials();
  Rails rails(plan, self);
  switch (self.collective) {
      // clang-format off
    case Collective::kAllReduce:     rails.all_reduce(); break;
    case Collective::kReduceScatter: rails.reduce_scatter(); break;
    case Collective::kAllGather:     rails.all_gather(); break;
    case Collective::kBroadcast:     rails.broadcast(); break;
    default:                         rails.reduce_to_root(); break;
      // clang-format on
  }
  return plan.finish();
}

bool supports(Collective collective, const Hosts& hosts) {
  return hosts.count() > 1 && (reduces(collective) || collective == Collective::kBroadcast ||
                               collective == Collective::kAllGather);
}

CriticalPath critical_path(const PlanRequest& self) {
  if (!has_root(self.collective)) return {};
  return {2, self.hosts().count() - 1};
}

}  // namespace

const AlgorithmDescriptor kHierarchicalAlgorithm{.supports = supports,
                                                 .plan = plan_hierarchical,
                                                 .critical_path = critical_path,
                                                 .joins_consecutive_hosts = true};

}  // namespace mycoll
