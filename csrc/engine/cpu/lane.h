#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "engine/cpu/links.h"
#include "kernels/cpu/fold.h"

namespace mycoll {

// One lane's link to each rank, and scratch space so that running a step allocates nothing. Only
// one thread at a time may use it.
class CpuLane {
 public:
  CpuLane(Health& group_health, CpuLinks& all_links, uint32_t number)
      : health(group_health), links(all_links), number_(number), own_(all_links.hosts().ranks()) {}

  // This lane's link to `peer`, which is made on first use.
  Link& operator[](int peer) {
    std::unique_ptr<Link>& link = own_[peer];
    if (!link) link = links.make_link(peer, number_);
    return *link;
  }

  // Sends `payload`, which lies in a tensor. Before that memory changes or the call ends, it must
  // be reclaimed.
  void lend(Link& link, const Signature& signature, std::span<const std::byte> payload) {
    if (link.lend(signature, payload) && std::ranges::count(borrowers_, &link) == 0)
      borrowers_.push_back(&link);
  }
  // See Link::reclaim().
  [[nodiscard]] bool reclaim(std::span<const std::byte> memory = {}) {
    bool is_free = true;
    for (Link* link : borrowers_) is_free &= link->reclaim(memory);
    std::erase_if(borrowers_, [](const Link* link) { return !link->has_loans(); });
    return is_free;
  }
  // See Link::replace_by_result().
  void replace_by_result(std::span<const std::byte> memory) {
    for (Link* link : borrowers_) link->replace_by_result(memory);
  }

  // The stripe of network connections that carries this lane. Only for a group that spans hosts.
  [[nodiscard]] int stripe() const { return links.stripe_of(number_); }

  // Room for the plain values of a step's coded operand number `index`. It stays valid until that
  // index is asked for again.
  std::span<std::byte> plain_values(size_t index, size_t bytes) {
    plain_values_.resize(std::max(plain_values_.size(), index + 1));
    std::vector<std::byte>& buffer = plain_values_[index];
    buffer.resize(std::max(buffer.size(), bytes));
    return std::span(buffer).first(bytes);
  }

  // Gives the memory of the links' free slots back to the system, until they are next written.
  void release_free_slots() {
    plain_values_.clear();
    for (const int peer : links.known_peers()) {
      if (own_[peer]) own_[peer]->release_free_slots();
    }
  }

  Health& health;
  CpuLinks& links;
  // Scratch space for the sources of the step being run.
  std::vector<FoldSource> sources;

 private:
  uint32_t number_;
  std::vector<std::unique_ptr<Link>> own_;  // By peer. Null until first used.
  std::vector<Link*> borrowers_;
  std::vector<std::vector<std::byte>> plain_values_;
};

}  // namespace mycoll
