#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/cpu/messages.h"
#include "engine/cpu/queue.h"
#include "engine/progress/progress_thread.h"

namespace mycoll {

// Runs a group's CPU calls: collectives in the order of their submission, messages beside them.
// A thread that waits for a call drives all of them; otherwise the progress thread does.
class CpuExecutor {
 public:
  CpuExecutor(GroupContext& context, std::shared_ptr<LocalTransport> transport);

  // The caller must either wait for the request or wake the progress thread.
  void submit(RequestPtr request);

  // Both return false if the deadline passes first.
  bool wait(const Request& request, Clock::time_point deadline);
  bool wait_for_collectives_and_sends(Clock::time_point deadline);

  // Both are for the progress thread.
  Activity poll();
  void tick();

  // Does what can be done now; if the group has failed, that is to fail every request.
  bool drive();

  // As for CpuLinks.
  Scheduler& scheduler() { return links_.scheduler(); }
  std::string_view transport_to(int peer);
  bool shut_down();

 private:
  template <class Done>
  bool drive_until(const Done& done, Clock::time_point deadline);
  void admit_submitted();
  // So that a process with many groups holds staging memory only for those in use.
  void release_memory_if_idle();
  void drop_all();
  void finish_requests(const std::exception_ptr& error);

  Health& health_;
  ProgressThread& progress_;
  CpuLinks links_;

  // Apart from driving_, so that submitting never waits for data to move.
  std::mutex submitting_;
  std::vector<RequestPtr> submitted_;
  std::atomic<bool> has_submitted_ = false;
  std::atomic<int> pending_ = 0;
  std::atomic<int> pending_outgoing_ = 0;  // All but receives.
  std::atomic<int> waiters_ = 0;
  std::atomic<bool> was_busy_ = false;
  Clock::time_point release_at_ = Clock::time_point::max();  // The progress thread's own.

  std::mutex driving_;
  CpuQueue collectives_;
  CpuQueue barriers_;  // Those that stand aside.
  CpuMessages messages_;
  std::vector<RequestPtr> finished_;
};

}  // namespace mycoll
