// The error messages contain Gloo's phrases, because programs and torch's own tests search for
// them.

#include "backend/monitored_barrier.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <string>
#include <vector>

#include "base/layout/signature.h"

namespace mycoll::backend {
namespace {

Call token(Collective direction, int peer) {
  return empty_message(direction, peer, kMonitoredBarrierTag);
}

// Waits for a receive. Returns an empty string if the message came in time, and else the reason.
std::string await_token(Communicator& communicator, const RequestPtr& request,
                        Clock::time_point deadline, Duration timeout) {
  if (!communicator.wait(request, deadline)) {
    return concat("Rank ", communicator.members().rank, " timed out in monitoredBarrier after ",
                  in_seconds(timeout), " s");
  }
  try {
    if (request->error) std::rethrow_exception(request->error);
    return "";
  } catch (const Fault& fault) {
    return fault.what();
  }
}

[[noreturn]] void give_up(Communicator& communicator, const std::string& report) {
  communicator.abort(report);
  throw Fault(report);
}

void run_root(Communicator& communicator, Duration timeout, bool names_all_missing) {
  const Clock::time_point deadline = deadline_after(timeout);
  const std::vector<int> peers = communicator.members().peers();
  // A receive from a rank that has exited fails all pending receives too. So each is posted only
  // when it is needed, unless all missing ranks must be named.
  std::vector<RequestPtr> posted;
  const auto listen_to = [&](int peer) {
    posted.push_back(communicator.start(token(Collective::kRecv, peer)));
  };
  if (names_all_missing) std::ranges::for_each(peers, listen_to);

  std::vector<int> missing;
  std::string first_cause;
  for (const int peer : peers) {
    if (!names_all_missing) listen_to(peer);
    const std::string cause = await_token(communicator, posted[peer - 1], deadline, timeout);
    if (cause.empty()) continue;
    if (missing.empty()) first_cause = cause;
    missing.push_back(peer);
    if (!names_all_missing) break;
  }
  if (!missing.empty()) {
    give_up(communicator, concat(names_all_missing ? "Ranks " : "Rank ", c10::Join(", ", missing),
                                 " failed to pass monitoredBarrier: ", first_cause));
  }
  for (const int peer : peers) communicator.run(token(Collective::kSend, peer));
}

void run_non_root(Communicator& communicator, Duration timeout) {
  // Rank 0 may arrive later than we did, and only then starts its clock.
  const Duration grace = communicator.timeout() + timeout;
  communicator.run(token(Collective::kSend, 0));
  const RequestPtr release = communicator.start(token(Collective::kRecv, 0));
  const std::string cause = await_token(communicator, release, deadline_after(grace), grace);
  if (cause.empty()) return;
  give_up(communicator,
          concat("Rank ", communicator.members().rank,
                 " successfully reached monitoredBarrier, but received errors while waiting for "
                 "send/recv from rank 0: ",
                 cause));
}

}  // namespace

void monitored_barrier(Communicator& communicator, Duration timeout, bool names_all_missing) {
  if (communicator.members().rank == 0) return run_root(communicator, timeout, names_all_missing);
  run_non_root(communicator, timeout);
}

}  // namespace mycoll::backend
