#include "engine/group_context.h"

#include <functional>
#include <utility>

#include "base/interrupt.h"
#include "engine/cuda/proxy/proxy_thread.h"
#include "engine/progress/progress_thread.h"

namespace mycoll {
namespace {

WaitPolicy until_timeout_or_interrupt(Duration timeout) {
  return {timeout, [interrupt = InterruptWatch()](int /*peer*/) {
            if (interrupt.is_due()) throw Fault("start-up was interrupted");
          }};
}

}  // namespace

GroupContext::GroupContext(Store& store, const GroupRanks& members, const Settings& settings,
                           Duration timeout, HealthHooks hooks)
    : start_up_(until_timeout_or_interrupt(timeout)),
      bootstrap_(store, members, settings, timeout),
      doorbells_(group(), local_peers(), Topic::kDoorbells,
                 ProgressThread::instance().doorbell_memory(), start_up_),
      health_(group(), local_peers(), network(), start_up_, std::move(hooks), make_wakers()) {
  if (network() == nullptr) return;
  network()->open({.on_message = std::bind_front(&Health::receive_control, &health_),
                   .on_incoming = [] { ProgressThread::instance().wake(); }});
}

// The network's handlers refer to `health_`, and run until the network is closed.
GroupContext::~GroupContext() { close_network(); }

void GroupContext::leave() {
  if (health_.leave()) close_network();
}

Health::Wakers GroupContext::make_wakers() {
  // An idle proxy thread sleeps between polls, which would delay the data that a stalled kernel
  // waits for at every hop.
  const auto wake_proxies = [this] {
    if (network() != nullptr) ProxyThread::wake_all();
  };
  return {.on_abort = [this](int rank) { doorbells_.of(rank)->ring(); },
          .on_kernel_stall = wake_proxies};
}

void GroupContext::close_network() {
  if (network() != nullptr) network()->close(health_.goodbye());
}

}  // namespace mycoll
