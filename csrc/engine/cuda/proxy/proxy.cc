#include "engine/cuda/proxy/proxy.h"

#include <algorithm>
#include <atomic>

namespace mycoll {
namespace {

constexpr uint64_t kPollsUntilQuiet = 1024;
constexpr uint64_t kQuietPeersPerPoll = 16;

template <class T>
T& at(std::byte* box, uint32_t offset) {
  return *reinterpret_cast<T*>(box + offset);
}

template <class T>
T acquire(T& word) {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}

template <class T>
void release(T& word, T value) {
  std::atomic_ref(word).store(value, std::memory_order_release);
}

}  // namespace

Relay::Relay(Neighbours& neighbours, Health& health)
    : neighbours_(neighbours),
      health_(health),
      flag_mask_((1U << neighbours.settings().tuning.ll_flag_bits) - 1),
      routes_(std::make_unique<Routes>(neighbours, Topic::kDeviceLinks)) {}

void Relay::add(int peer, int stripe, const Staging& staging, std::byte* on_device) {
  const std::scoped_lock lock(mutex_);
  if (!routes_) return;
  Stripe& added = stripes_.emplace_back(peer, routes_->open(peer, stripe, staging), on_device);
  const int stripes = neighbours_.stripes();
  for (uint32_t lane = stripe; lane < staging.layout.lanes; lane += stripes) {
    added.lanes.push_back({lane});
  }
}

bool Relay::poll(bool is_rare) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return !lock || step(is_rare);
}

bool Relay::has_dispatched_all() {
  const std::scoped_lock lock(mutex_);
  step(true);
  return health_.has_failed() || std::ranges::all_of(stripes_, [](const Stripe& stripe) {
           return std::ranges::all_of(stripe.lanes, [&](const Lane& lane) {
             return stripe.route.has_dispatched(lane.number);
           });
         });
}

std::string_view Relay::transport_to(int peer) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(stripes_, peer, &Stripe::peer);
  return found != stripes_.end() ? found->route.transport() : "";
}

bool Relay::hang_up() {
  const std::scoped_lock lock(mutex_);
  return !routes_ || routes_->hang_up();
}

void Relay::close() {
  const std::scoped_lock lock(mutex_);
  stripes_.clear();
  routes_.reset();
}

bool Relay::step(bool is_rare) {
  if (!routes_ || health_.has_failed()) return false;
  try {
    bool moved = routes_->poll(is_rare);
    // After an all_to_all in a large group, most peers stay quiet and must not slow the others.
    const uint64_t turns = is_rare ? 1 : stripes_.size() / kQuietPeersPerPoll + 1;
    uint64_t turn = ++polls_;
    for (Stripe& stripe : stripes_) {
      if (++turn % turns == 0 || polls_ - stripe.last_moved < kPollsUntilQuiet)
        moved |= serve(stripe);
    }
    routes_->return_credit();
    return moved;
  } catch (const std::exception& error) {
    health_.report_fault(error.what());
    return false;
  }
}

bool Relay::serve(Stripe& stripe) {
  if (stripe.route.transport().empty()) return false;
  if (!stripe.has_shown_slots) show_slots(stripe);
  bool moved = false;
  // Sending takes long, and the kernel can work on what has arrived meanwhile.
  for (Lane& lane : stripe.lanes) moved |= pass_inwards(stripe.route, lane);
  for (const Lane& lane : stripe.lanes) moved |= pass_outwards(stripe.route, lane.number);
  if (moved) stripe.last_moved = polls_;
  return moved;
}

void Relay::show_slots(Stripe& stripe) {
  const Staging& staging = stripe.route.staging();
  std::byte* slots = stripe.route.uses_device_memory() ? staging.device.data : stripe.on_device;
  for (const Lane& lane : stripe.lanes) {
    release(at<RelayedCredit>(staging.host, staging.layout.credit(lane.number)).slots, slots);
  }
  stripe.has_shown_slots = true;
}

bool Relay::pass_inwards(const Route& route, Lane& lane) const {
  const Ledger::Lane& counts = route[lane.number];
  if (lane.arrived == counts.arrived && lane.credited == counts.credited) return false;
  std::byte* inbox = route.staging().host;
  const LinkLayout& layout = route.staging().layout;
  for (; lane.arrived < counts.arrived; ++lane.arrived) {
    const auto words = RelayedHeader::words_of(counts.signatures[lane.arrived % kSlotDepth],
                                               flag_of(flag_mask_, lane.arrived));
    auto& header = at<RelayedHeader>(inbox, layout.header(lane.number, lane.arrived));
    for (size_t word = 0; word < words.size(); ++word) release(header.words[word], words[word]);
  }
  lane.credited = counts.credited;
  release(at<RelayedCredit>(inbox, layout.credit(lane.number)).messages, lane.credited);
  return true;
}

bool Relay::pass_outwards(Route& route, uint32_t lane) const {
  const Ledger::Lane& counts = route[lane];
  const LinkLayout& layout = route.staging().layout;
  std::byte* outbox = route.staging().host + layout.end();
  bool moved = false;
  const uint64_t consumed = acquire(at<uint64_t>(outbox, layout.credit(lane)));
  for (; counts.consumed < consumed; moved = true) route.consume(lane);

  for (; route.can_send(lane); moved = true) {
    auto& header = at<RelayedHeader>(outbox, layout.header(lane, counts.sent));
    RelayedHeader::Words words{};
    std::ranges::transform(header.words, words.begin(), acquire<uint64_t>);
    const Signature signature = RelayedHeader::signature_in(words);
    if (words != RelayedHeader::words_of(signature, flag_of(flag_mask_, counts.sent))) break;
    route.send(lane, signature, static_cast<uint32_t>(header.payload_bytes), nullptr);
  }
  return moved;
}

}  // namespace mycoll
