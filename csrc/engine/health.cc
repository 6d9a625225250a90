#include "engine/health.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace mycoll {

Health::Health(Neighbours& neighbours, ProgressThread& progress, Duration timeout,
               CudaFaultHandler on_cuda_fault)
    : neighbours_(neighbours), on_cuda_fault_(std::move(on_cuda_fault)) {
  const auto member_from = [](const Fd& status, const Fd& bell) {
    return Member{Mapping(status, sizeof(StatusPage)), Mapping(bell, sizeof(Doorbell))};
  };
  const Fd status = create_shared_memory(sizeof(StatusPage));
  const Fd& doorbell = progress.doorbell_memory();
  members_.emplace(roster().rank, member_from(status, doorbell));
  page_ = &page_of(roster().rank);

  const Patience patience{timeout};
  std::vector<int> awaited = neighbours.hosts().mates_of(roster().rank);
  for (const int peer : awaited) {
    neighbours.send(peer, Topic::kHealth, {}, {status.number(), doorbell.number()}, patience);
  }
  while (!awaited.empty()) {
    const Letter hello = neighbours.receive(Topic::kHealth, awaited, patience);
    members_.emplace(hello.sender, member_from(hello.fds.at(0), hello.fds.at(1)));
    std::erase(awaited, hello.sender);
  }
  set_timeout(timeout);
  if (Network* network = neighbours.network()) {
    network->open({[this](const std::string& report) { publish(report, true); },
                   [&progress] { progress.wake(); }});
  }
}

Health::~Health() {
  if (Network* network = neighbours_.network()) network->close();
}

Duration Health::timeout() const { return Duration(std::atomic_ref(page().timeout_ns).load()); }

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the page.
void Health::set_timeout(Duration timeout) {
  std::atomic_ref(page().timeout_ns).store(timeout.count());
}

Patience Health::patience() {
  return {timeout(), [this] { throw_if_failed(); }};
}

void Health::fail(const std::string& report) {
  report_fault(report);
  throw Fault(this->report());
}

void Health::abort(const std::string& report) {
  is_deliberate_ = true;
  publish(report, true);
}

void Health::leave() {
  is_deliberate_ = true;
  if (has_failed()) report();  // The other hosts must hear of it before they hear that we left.
  has_left_ = true;
  std::atomic_ref(page().left).store(1);
  publish("the group has been destroyed", false);
  if (Network* network = neighbours_.network()) network->close();
}

std::string Health::fate_of(int peer) const {
  if (members_.contains(peer)) {
    if (std::atomic_ref(page_of(peer).left).load() != 0) return "left the group";
    if (!neighbours_.is_alive(peer)) return "exited";
  }
  return neighbours_.network() != nullptr ? neighbours_.network()->fate_of(peer) : "";
}

bool Health::is_gone(int peer) const {
  const auto has_ended = [&](int rank) { return !fate_of(rank).empty(); };
  if (peer != kAnyRank) return has_ended(peer);
  return roster().ranks > 1 && std::ranges::all_of(roster().peers(), has_ended);
}

void Health::compare_stalled_cpu_call(uint64_t identity) {
  std::atomic_ref(page().stalled_cpu_call).store(identity);
  compare_stalled_calls(Topic::kHostLinks);
}

void Health::compare_stalled_calls(Topic links) {
  const auto shown =
      links == Topic::kHostLinks ? &StatusPage::stalled_cpu_call : &StatusPage::stalled_cuda_call;
  const uint64_t ours = std::atomic_ref(page().*shown).load();
  const std::optional<CallIdentity> our_call = CallIdentity::unpack(ours);
  if (!our_call) return;
  std::map<int, uint64_t> calls;
  if (Network* network = neighbours_.network()) {
    network->show_stalled_call(links, ours);
    calls = network->stalled_calls(links);
  }
  for (const auto& [peer, member] : members_)
    calls[peer] = std::atomic_ref(page_of(peer).*shown).load();
  for (const auto& [peer, theirs] : calls) {
    const std::optional<CallIdentity> their_call = CallIdentity::unpack(theirs);
    if (!their_call || their_call->number != our_call->number || theirs == ours) continue;
    constexpr uint64_t kUnsized = Signature::kSizedByPart;
    return publish(explain({Trouble::kMismatch, peer, {ours, kUnsized}, {theirs, kUnsized}}), true);
  }
}

bool Health::look_around() {
  StatusPage& status = page();
  if (has_failed() && neighbours_.network() != nullptr) report();
  if (kernel_gave_up()) {
    const std::string text = report();
    if (!handled_cuda_fault_.exchange(true) && !is_deliberate_ && on_cuda_fault_) {
      on_cuda_fault_(text);
    }
  } else if (std::atomic_ref(status.cuda_stalled).exchange(0) != 0) {
    compare_stalled_calls(Topic::kDeviceLinks);
    for (const int peer : roster().peers()) {
      if (is_gone(peer)) std::atomic_ref(status.gone_peers[peer / 32]) |= 1U << peer % 32;
    }
    return true;
  }
  return false;
}

std::string Health::explain(const Incident& incident) const {
  const std::string us = roster().name(roster().rank);
  const std::string them = roster().name(incident.peer);
  const std::string call = describe(incident.ours);
  switch (incident.trouble) {
    case Trouble::kMismatch:
      return concat("ranks disagree: ", us, " is in ", call, ", but ", them, " is in ",
                    describe(incident.theirs));
    case Trouble::kPeerGone:
      if (incident.peer == kAnyRank) return concat("no rank is left to send ", us, ' ', call);
      return concat(them, ' ', fate_of(incident.peer), " while ", us, " waited for it in ", call);
    default: {
      const Network* network = neighbours_.network();
      const std::string tried = network != nullptr ? network->account_of(incident.peer) : "";
      return concat(us, " reached the timeout of ", in_seconds(timeout()), " s waiting for ", them,
                    " in ", call, tried.empty() ? "" : ", and had not yet reached it: ", tried);
    }
  }
}

void Health::publish(const std::string& report, bool to_peers) {
  const std::scoped_lock lock(publishing_);
  if (std::atomic_ref(page().aborted_by).load() != 0) return;
  report.copy(page().report, sizeof(page().report) - 1);
  if (to_peers && neighbours_.network() != nullptr) neighbours_.network()->spread(page().report);
  for (const auto& [rank, member] : members_) {
    if (!to_peers && rank != roster().rank) continue;
    uint32_t healthy = 0;
    std::atomic_ref(page_of(rank).aborted_by).compare_exchange_strong(healthy, roster().rank + 1);
    doorbell_of(rank).ring();
  }
}

std::string Health::report() {
  if (std::atomic_ref(page().aborted_by).load() == 0) publish(explain(page().cuda_incident), true);
  const auto author = static_cast<int>(std::atomic_ref(page().aborted_by).load() - 1);
  if (!members_.contains(author)) return "the group's status page is damaged";
  const StatusPage& source = page_of(author);
  std::string text(source.report, strnlen(source.report, sizeof(source.report)));
  if (!has_left_ && neighbours_.network() != nullptr) neighbours_.network()->spread(text);
  return text;
}

}  // namespace mycoll
