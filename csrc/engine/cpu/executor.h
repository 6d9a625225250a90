#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/cpu/messages.h"
#include "engine/cpu/queue.h"
#include "engine/progress/progress_thread.h"

namespace mycoll {

// Runs a group's CPU calls: collectives in the order of their submission, and sends and receives
// independently of them. A thread that waits for a call drives all of the group's calls; while none
// waits, the progress thread does. Thread-safe.
class CpuExecutor {
 public:
  CpuExecutor(GroupContext& context, std::shared_ptr<LocalTransport> transport);

  // Queues a request, or throws a Fault if the group has failed. The caller must then either wait
  // for the request or wake the progress thread.
  void submit(RequestPtr request);

  // Lets a submitted send or receive time out from now on.
  void mark_awaited(const RequestPtr& request);
  // Drives the group's calls until the request is done. Returns false if the deadline passes first.
  bool wait(const RequestPtr& request, Clock::time_point deadline);
  // Drives the group's calls until no collective is left. Returns false if the deadline passes
  // first.
  bool wait_for_collectives(Clock::time_point deadline);
  // Drives the group's calls until only receives are left, and from now on discards messages that
  // match none of them. Returns false if the deadline passes first.
  bool finish_before_leaving(Clock::time_point deadline);

  // For the progress thread: drives the group's calls once, unless a waiting thread is doing so.
  Activity poll();
  // For the progress thread, periodically: polls the network connections and releases idle memory.
  void tick();

  // Does a bounded amount of work on all calls, without waiting for a peer, and returns whether
  // anything progressed. If the group has failed, fails every request instead.
  bool drive();

  Scheduler& scheduler() { return links_.scheduler(); }
  // The name of the transport to `peer`. Empty until connected.
  std::string_view transport_to(int peer);
  // Closes the network connections in good order. To be called until it returns true: then the
  // peers have taken all that we sent.
  bool shut_down();

 private:
  template <class Done>
  bool drive_until(const Done& done, Clock::time_point deadline);
  void admit_submitted();
  // Frees the pages of unused slots once the group has been idle for a while, so that a process
  // with many groups holds staging memory only for those in use.
  void release_memory_if_idle();
  void drop_all();
  void finish_requests(const std::exception_ptr& error);

  Health& health_;
  ProgressThread& progress_;
  CpuLinks links_;

  // Guards the two lists below. Separate from `driving_`, so that submitting never waits for data
  // to move.
  std::mutex submitting_;
  std::vector<RequestPtr> submitted_;
  std::vector<RequestPtr> newly_awaited_;
  std::atomic<bool> has_submitted_ = false;
  std::atomic<int> pending_ = 0;
  std::atomic<int> pending_outgoing_ = 0;  // Unfinished collectives and sends.
  std::atomic<int> pending_collectives_ = 0;
  std::atomic<int> waiters_ = 0;
  std::atomic<bool> was_busy_ = false;
  // When to release idle memory. Only the progress thread uses it.
  Clock::time_point release_at_ = Clock::time_point::max();

  // Held by the thread that drives the calls. Guards the members below.
  std::mutex driving_;
  CpuQueue collectives_;
  CpuQueue out_of_band_;  // The out-of-band collectives.
  CpuMessages messages_;
  std::vector<RequestPtr> finished_;
};

}  // namespace mycoll
