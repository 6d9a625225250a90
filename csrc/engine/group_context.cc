#include "engine/group_context.h"

#include <functional>
#include <utility>

#include "engine/cuda/proxy/proxy_thread.h"
#include "engine/progress/progress_thread.h"

namespace mycoll {

GroupContext::GroupContext(Store& store, const GroupRanks& members, const Settings& settings,
                           Duration timeout, HealthHooks hooks)
    : bootstrap_(store, members, settings, timeout),
      doorbells_(group(), local_peers(), Topic::kDoorbells,
                 ProgressThread::instance().doorbell_memory(), timeout),
      health_(group(), local_peers(), network(), timeout, std::move(hooks), make_wakers()) {
  if (network() == nullptr) return;
  network()->open({.on_message = std::bind_front(&Health::receive_control, &health_),
                   .on_incoming = [] { ProgressThread::instance().wake(); }});
}

// The network's handlers refer to `health_`, and run until the network is closed.
GroupContext::~GroupContext() { close_network(); }

void GroupContext::leave() {
  health_.leave();
  close_network();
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
