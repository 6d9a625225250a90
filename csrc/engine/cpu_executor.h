#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "base/settings.h"
#include "engine/cpu_collective.h"
#include "engine/cpu_messages.h"
#include "engine/progress_thread.h"

namespace mycoll {

// Runs a group's CPU calls: collectives in the order of their submission, messages beside them.
// A thread that waits for a call drives all of them; otherwise the progress thread does.
class CpuExecutor {
 public:
  // Connects to every rank now, because a later isend could not wait for its peer to do so.
  CpuExecutor(Neighbours& neighbours, Health& health, const Settings& settings,
              std::shared_ptr<Transport> transport);

  // The caller must either wait for the request or wake the progress thread.
  void submit(RequestPtr request);

  // Both return false if the deadline passes first.
  bool wait(const Request& request, Clock::time_point deadline);
  bool wait_for_collectives_and_sends(Clock::time_point deadline);

  // Both are for the progress thread.
  Activity poll();
  // So that a process with many groups holds staging memory only for those in use.
  void release_memory_if_idle();

  // Does what can be done now; if the group has failed, that is to fail every request.
  bool drive();

 private:
  struct Running {
    RequestPtr request;
    std::shared_ptr<CpuCollective> collective;  // Null until its turn comes.
  };

  template <class Done>
  bool drive_until(const Done& done, Clock::time_point deadline);
  CpuLane make_lane(uint32_t lane);
  std::vector<CpuLane> make_collective_lanes();
  void admit_submitted();
  std::shared_ptr<CpuCollective> begin_collective(Call& call);
  bool advance_collective();
  void drop_all();
  void finish_requests(const std::exception_ptr& error);

  Health& health_;
  ProgressThread& progress_;
  Policy policy_;
  uint64_t help_from_;
  uint32_t wanted_lanes_;
  LinkLayout layout_;
  Connector connector_;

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
  Planner planner_;
  std::vector<CpuLane> collective_lanes_;
  std::deque<Running> collectives_;
  uint32_t collective_count_ = 0;
  CpuMessages messages_;
  std::vector<RequestPtr> finished_;
};

}  // namespace mycoll
