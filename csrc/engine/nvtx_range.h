#pragma once

#include <cstdint>
#include <string>

namespace mycoll {

// A span of time on the timeline of Nsight Systems and other tools that listen to NVTX.
class NvtxRange {
 public:
  // Whether a profiler is attached. Always false in a build without NVTX's headers.
  static bool has_listener();

  // Unless the range `is_async`, it must end on this thread, nested within any others.
  NvtxRange(const std::string& name, bool is_async);
  ~NvtxRange();
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;

 private:
  [[maybe_unused]] bool is_async_;
  [[maybe_unused]] uint64_t id_ = 0;
};

}  // namespace mycoll
