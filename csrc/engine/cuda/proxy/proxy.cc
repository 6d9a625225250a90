#include "engine/cuda/proxy/proxy.h"

#include <algorithm>
#include <atomic>

namespace mycoll {
namespace {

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

Proxy::Proxy(const GroupInfo& group, Network& network, TrafficMeter& meter, Health& health)
    : group_(group),
      health_(health),
      flag_mask_((1U << group.settings.tuning.ll_flag_bits) - 1),
      connections_(std::make_unique<ConnectionSet>(group, network, meter)) {}

void Proxy::add(const ConnectionId& id, const Staging& staging, std::byte* on_device) {
  const std::scoped_lock lock(mutex_);
  if (!connections_) return;
  Stripe& added = stripes_.emplace_back(id.peer, connections_->open(id, staging), on_device);
  const int stripes = group_.stripes;
  for (uint32_t lane = id.stripe; lane < staging.layout.lanes; lane += stripes) {
    added.lanes.push_back({lane});
  }
}

bool Proxy::poll(bool may_sleep) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return !lock || step(may_sleep);
}

bool Proxy::has_dispatched_all() {
  const std::scoped_lock lock(mutex_);
  step(true);
  return health_.has_failed() || std::ranges::all_of(stripes_, [](const Stripe& stripe) {
           return std::ranges::all_of(stripe.lanes, [&](const Lane& lane) {
             return stripe.connection.has_dispatched(lane.number);
           });
         });
}

std::string_view Proxy::transport_to(int peer) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(stripes_, [&](const Stripe& stripe) {
    return stripe.peer == peer && !stripe.connection.transport().empty();
  });
  return found != stripes_.end() ? found->connection.transport() : "";
}

bool Proxy::shut_down() {
  const std::scoped_lock lock(mutex_);
  return !connections_ || connections_->shut_down();
}

void Proxy::close() {
  const std::scoped_lock lock(mutex_);
  stripes_.clear();
  connections_.reset();
}

bool Proxy::step(bool may_sleep) {
  if (!connections_ || health_.has_failed()) return false;
  try {
    bool moved = connections_->poll(may_sleep);
    for (const size_t index : connections_->polled()) moved |= serve(stripes_[index]);
    connections_->return_credit(!may_sleep);
    return moved;
  } catch (const std::exception& error) {
    health_.report_fault(error);
    return false;
  }
}

bool Proxy::serve(Stripe& stripe) {
  if (stripe.connection.transport().empty()) return false;
  if (!stripe.has_published_slots) publish_slots(stripe);
  if (stripe.is_slow != stripe.connection.is_slow()) publish_speed(stripe);
  bool moved = false;
  // Arrivals are forwarded first: sending takes long, and the kernel can work on them meanwhile.
  for (Lane& lane : stripe.lanes) moved |= forward_incoming(stripe.connection, lane);
  for (const Lane& lane : stripe.lanes) moved |= forward_outgoing(stripe.connection, lane.number);
  return moved;
}

void Proxy::publish_slots(Stripe& stripe) {
  const Staging& staging = stripe.connection.staging();
  std::byte* slots =
      stripe.connection.uses_device_memory() ? staging.device.data : stripe.on_device;
  for (const Lane& lane : stripe.lanes) {
    release(at<ProxyCredit>(staging.host, staging.layout.credit(lane.number)).slots, slots);
  }
  stripe.has_published_slots = true;
}

void Proxy::publish_speed(Stripe& stripe) {
  const Staging& staging = stripe.connection.staging();
  stripe.is_slow = !stripe.is_slow;
  for (const Lane& lane : stripe.lanes) {
    release(at<ProxyCredit>(staging.host, staging.layout.credit(lane.number)).is_fast,
            uint64_t{!stripe.is_slow});
  }
}

bool Proxy::forward_incoming(const Connection& connection, Lane& lane) const {
  const FlowControl::Lane& counts = connection[lane.number];
  if (lane.arrived == counts.arrived && lane.credited == counts.credited) return false;
  std::byte* inbox = connection.staging().host;
  const LinkLayout& layout = connection.staging().layout;
  for (; lane.arrived < counts.arrived; ++lane.arrived) {
    const Frame& frame = counts.frames[lane.arrived % kSlotDepth];
    at<PayloadSize>(inbox, layout.payload_size(lane.number, lane.arrived)).coded =
        frame.coded_bytes();
    const auto words = ProxyHeader::words_of(frame.signature, flag_of(flag_mask_, lane.arrived));
    auto& header = at<ProxyHeader>(inbox, layout.header(lane.number, lane.arrived));
    for (size_t word = 0; word < words.size(); ++word) release(header.words[word], words[word]);
  }
  lane.credited = counts.credited;
  release(at<ProxyCredit>(inbox, layout.credit(lane.number)).messages, lane.credited);
  return true;
}

bool Proxy::forward_outgoing(Connection& connection, uint32_t lane) const {
  const FlowControl::Lane& counts = connection[lane];
  const LinkLayout& layout = connection.staging().layout;
  std::byte* outbox = connection.staging().host + layout.end();
  bool moved = false;
  const uint64_t consumed = acquire(at<uint64_t>(outbox, layout.credit(lane)));
  for (; counts.consumed < consumed; moved = true) connection.consume(lane, false);

  for (; connection.can_send(lane); moved = true) {
    auto& header = at<ProxyHeader>(outbox, layout.header(lane, counts.sent));
    ProxyHeader::Words words{};
    std::ranges::transform(header.words, words.begin(), acquire<uint64_t>);
    const Signature signature = ProxyHeader::signature_in(words);
    if (words != ProxyHeader::words_of(signature, flag_of(flag_mask_, counts.sent))) break;
    connection.send(lane, signature,
                    at<PayloadSize>(outbox, layout.payload_size(lane, counts.sent)), nullptr);
  }
  return moved;
}

}  // namespace mycoll
