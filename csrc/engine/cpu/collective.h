#pragma once

#include <memory>
#include <span>

#include "engine/cpu/run.h"

namespace mycoll {

// A collective whose passes are dealt out to lanes, on the driving thread and on any helpers. All
// functions are for the driving thread.
class CpuCollective {
 public:
  virtual ~CpuCollective() = default;

  virtual void request_helpers() = 0;
  // As CpuRun::advance.
  virtual bool advance() = 0;
  [[nodiscard]] virtual bool is_done() const = 0;
  // Once the group has failed: returns when no helper can touch the buffers any more.
  virtual void abandon() = 0;
};

// `lanes` must stay untouched until the collective is done or abandoned.
std::shared_ptr<CpuCollective> make_local_collective(Job job, std::span<CpuLane> lanes);
std::shared_ptr<CpuCollective> make_network_collective(const Job& job, std::span<CpuLane> lanes);

}  // namespace mycoll
