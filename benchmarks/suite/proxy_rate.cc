// proxy_rate RANKS: prints the GB/s that one proxy thread sends while it receives as much, and the
// MiB that it can have in flight, with the links of a group of RANKS ranks on hosts of 8.
//
// Two ranks run as threads, each of which also plays its kernel. Link it with null_verbs.cc.

#include <atomic>
#include <future>
#include <iostream>

#include "engine/cuda/proxy/proxy.h"
#include "engine/group_context.h"
#include "engine/link_layouts.h"
#include "net/bootstrap/store_client.h"
#include "net/bootstrap/store_server.h"

namespace mycoll {
namespace {

constexpr uint64_t kMessagesOnALane = 50'000;

// The counters of one lane of a kernel that forwards full slices, as in a ring.
struct Lane {
  uint64_t sent = 0;
  uint64_t received = 0;
};

template <class T>
T& at(std::byte* box, uint32_t offset) {
  return *reinterpret_cast<T*>(box + offset);
}

void advance(Lane& lane, uint32_t number, const Staging& staging) {
  const LinkLayout& layout = staging.layout;
  std::byte* inbox = staging.host;
  std::byte* outbox = inbox + layout.end();
  const auto header_for = [&](uint64_t message) {
    return ProxyHeader::words_of({1, layout.slot_bytes}, flag_of(INT32_MAX, message));
  };
  if (at<ProxyHeader>(inbox, layout.header(number, lane.received)).words ==
      header_for(lane.received)) {
    at<uint64_t>(outbox, layout.credit(number)) = ++lane.received;
  }
  const uint64_t credit = at<ProxyCredit>(inbox, layout.credit(number)).messages;
  if (lane.sent < std::min(credit + kSlotDepth, kMessagesOnALane)) {
    at<PayloadSize>(outbox, layout.payload_size(number, lane.sent)) = {layout.slot_bytes, 0};
    at<ProxyHeader>(outbox, layout.header(number, lane.sent)).words = header_for(lane.sent);
    ++lane.sent;
  }
}

// Returns the seconds that it took to exchange kMessagesOnALane on every lane.
double run_rank(int rank, const StoreAddress& address, const Settings& settings,
                const LinkLayout& layout) {
  StoreClient store(address, [] { return false; });
  GroupContext context(store, {rank, 2, {}}, settings, std::chrono::seconds(60));
  std::vector<std::byte> memory(Staging::bytes_for(layout));
  const Staging staging{layout, memory.data(), {}};
  Proxy proxy(context.group(), *context.network(), context.cuda_meter(), context.health());
  const auto poll = [&] {
    proxy.poll(false);
    context.health().throw_if_failed();
  };
  proxy.add({1 - rank, Topic::kCudaLinks}, staging, staging.host);
  while (proxy.transport_to(1 - rank).empty()) poll();

  const Clock::time_point start = Clock::now();
  std::vector<Lane> lanes(layout.lanes);
  const auto is_busy = [](const Lane& lane) {
    return std::min(lane.sent, lane.received) < kMessagesOnALane;
  };
  while (std::ranges::any_of(lanes, is_busy)) {
    for (uint32_t number = 0; number < layout.lanes; ++number)
      advance(lanes[number], number, staging);
    poll();
  }
  const double seconds = in_seconds(Clock::now() - start);
  while (!proxy.shut_down()) continue;
  return seconds;
}

void measure(int ranks) {
  Settings settings;
  settings.transports = {.p2p = false, .shm = false, .ib = true, .tcp = false};
  settings.network.interfaces = NameFilter::parse("", "lo", false).value_or(NameFilter());
  settings.tuning.net_stripes = 1;
  std::vector<int> labels(ranks);
  for (int rank = 0; rank < ranks; ++rank) labels[rank] = rank / 8;
  const LinkLayout layout = cuda_layout(settings, Hosts(labels), 0);

  const StoreAddress store = open_store(settings);
  std::future<double> other = std::async(std::launch::async, run_rank, 1, store, settings, layout);
  const double own = run_rank(0, store, settings, layout);
  const double bytes_a_round = 1.0 * layout.lanes * layout.slot_bytes;
  std::cout << kMessagesOnALane * bytes_a_round / std::max(own, other.get()) / 1e9 << ' '
            << kSlotDepth * bytes_a_round / (1 << 20) << '\n';
}

}  // namespace
}  // namespace mycoll

int main(int count, char** arguments) try {
  if (count != 2) throw mycoll::Error("usage: proxy_rate RANKS");
  mycoll::measure(std::stoi(arguments[1]));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
