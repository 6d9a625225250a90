#include "engine/cuda/device/sm_budget.h"

#include <algorithm>
#include <utility>

namespace mycoll {
namespace {

// With no more sequences than this, their smallest blocks cannot crowd out a peer's kernel on a
// shared GPU, so a rank need not keep any of its share in reserve for them.
constexpr size_t kFewClaims = 3;

}  // namespace

SmBudget::Claim::Claim(SmBudget& budget, std::function<bool()> is_idle)
    : budget_(budget), is_idle_(std::move(is_idle)) {
  const std::scoped_lock lock(budget_.mutex_);
  budget_.claims_.push_back(this);
}

SmBudget::Claim::~Claim() {
  const std::scoped_lock lock(budget_.mutex_);
  std::erase(budget_.claims_, this);
}

SmBudget::Grant::Grant(std::span<Claim* const> claims, const Request& request)
    : holder_(*claims.front()), blocks_(holder_.budget_.grant(claims, request)) {}

SmBudget::Grant::~Grant() {
  const std::scoped_lock lock(holder_.budget_.mutex_);
  holder_.is_launching_ = false;
}

void SmBudget::share_among(uint32_t ranks) {
  const std::scoped_lock lock(mutex_);
  sharers_ = std::max(sharers_, ranks);
}

void SmBudget::if_idle(const std::function<void()>& action) {
  const std::scoped_lock lock(mutex_);
  const auto is_idle = [](const Claim* claim) {
    return !claim->is_launching_ && claim->is_idle_();
  };
  if (std::ranges::all_of(claims_, is_idle)) action();
}

uint32_t SmBudget::grant(std::span<Claim* const> own, const Request& request) {
  const std::scoped_lock lock(mutex_);
  const bool has_many = claims_.size() > kFewClaims;
  const uint32_t share = multiprocessors_ / sharers_;
  const uint32_t limit = has_many ? share * 3 / 4 : std::min(share, multiprocessors_ * 3 / 4);
  const auto blocks_beside = [&](uint32_t others) {
    const uint32_t left = limit - std::min(others, limit);
    // Many messages may be pending for long, and must leave room for collectives.
    if (request.is_message) {
      return std::min(request.wanted, has_many ? left / 4 : std::min(left, limit / 2));
    }
    return request.wanted <= left ? request.wanted : left / 2;
  };
  uint32_t blocks = blocks_beside(taken(own, request, false));
  if (blocks < request.wanted) blocks = blocks_beside(taken(own, request, true));

  Claim& holder = *own.front();
  uint32_t& held = request.capture != 0 ? holder.captured_ : holder.launched_;
  held = std::max({held, blocks, request.least});
  holder.stream_ = request.stream;
  holder.capture_ = request.capture;
  holder.is_launching_ = true;
  return blocks;
}

uint32_t SmBudget::taken(std::span<Claim* const> own, const Request& request, bool is_exact) {
  uint32_t total = 0;
  for (Claim* claim : claims_) {
    const uint32_t blocks = std::max(claim->launched_, claim->captured_);
    const bool is_same_capture = claim->capture_ == request.capture;
    const bool runs_before = is_same_capture && claim->stream_ == request.stream &&
                             (request.capture != 0 || claim->captured_ == 0);
    if (blocks == 0 || runs_before || std::ranges::count(own, claim) != 0) continue;
    const bool is_in_our_graph = is_same_capture && request.capture != 0;
    if (is_exact && !is_in_our_graph && !claim->is_launching_ && claim->is_idle_()) {
      claim->launched_ = 0;
    } else {
      total += blocks;
    }
  }
  return total;
}

}  // namespace mycoll
