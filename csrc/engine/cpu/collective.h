#pragma once

#include <memory>
#include <span>

#include "engine/cpu/run.h"

namespace mycoll {

// A running CPU collective, whose passes are divided among lanes. The lanes run on the driving
// thread (the one in CpuExecutor::drive()) and on any helper threads from the WorkerPool. Only the
// driving thread may call these functions.
class CpuCollective {
 public:
  virtual ~CpuCollective() = default;

  // Asks the WorkerPool for threads to take over some lanes. The call completes also if none comes.
  virtual void request_helpers() = 0;
  // Runs the steps that are ready, without blocking, and returns whether any ran. Throws a Fault if
  // a peer disagrees about the call, is gone or times out.
  virtual bool advance() = 0;
  [[nodiscard]] virtual bool is_done() const = 0;
  // Stops the collective after the group has failed. Returns when no helper can touch the buffers
  // any more.
  virtual void abandon() = 0;
};

// Makes the collective for a group on one host. Nothing else may use `lanes` until it is done or
// abandoned.
std::shared_ptr<CpuCollective> make_local_collective(Job job, std::span<CpuLane> lanes);
// Makes the collective for a group that spans hosts. Nothing else may use `lanes` until it is done
// or abandoned.
std::shared_ptr<CpuCollective> make_network_collective(const Job& job, std::span<CpuLane> lanes);

}  // namespace mycoll
