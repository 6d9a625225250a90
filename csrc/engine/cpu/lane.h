#pragma once

#include <memory>
#include <vector>

#include "engine/cpu/links.h"
#include "kernels/cpu/fold.h"

namespace mycoll {

// One lane's link to each rank, and scratch space that spares the steps any allocation.
class CpuLane {
 public:
  CpuLane(Health& group_health, CpuLinks& all_links, uint32_t number)
      : health(group_health), links(all_links), number_(number), own_(all_links.hosts().ranks()) {}

  Link& operator[](int peer) {
    std::unique_ptr<Link>& link = own_[peer];
    if (!link) link = links.make_link(peer, number_);
    return *link;
  }

  [[nodiscard]] int stripe() const { return links.stripe_of(number_); }

  void release_free_slots() {
    for (const int peer : links.contacts()) {
      if (own_[peer]) own_[peer]->release_free_slots();
    }
  }

  Health& health;
  CpuLinks& links;
  std::vector<FoldSource> sources;

 private:
  uint32_t number_;
  std::vector<std::unique_ptr<Link>> own_;  // Null until first used.
};

}  // namespace mycoll
