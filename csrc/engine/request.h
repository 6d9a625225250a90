#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "engine/call.h"
#include "watch/history.h"

namespace mycoll {

// A CPU call in flight.
struct Request {
  // Runs once the call has ended and before is_done() turns true, on whichever thread drove it,
  // with the executor locked. It must not block or throw.
  using Completion = std::function<void(const std::exception_ptr& error)>;

  Request(Call call, Completion completion)
      : call(std::move(call)), completion(std::move(completion)), timeout(this->call.timeout) {}

  [[nodiscard]] bool is_done() const { return done.load(); }

  Call call;  // A receive from any rank has its sender in `root` once it is done.
  Completion completion;
  // The call's entry in the history. Empty until it starts, and for a call that is not recorded.
  std::optional<History::Ticket> ticket;
  // Why the call failed, or null if it succeeded. Valid once is_done().
  std::exception_ptr error;
  std::atomic<bool> done = false;
  // Call::timeout, unless a wait has lengthened it.
  std::atomic<Duration> timeout;
  // Whether something waits for the call without a deadline of its own. Until then, a send or a
  // receive cannot time out.
  std::atomic<bool> is_awaited = false;
  // For a send or a receive, its place in the order of posting, from 1.
  uint64_t number = 0;
};

using RequestPtr = std::shared_ptr<Request>;

}  // namespace mycoll
