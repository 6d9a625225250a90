#include "engine/nvtx_range.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

#include <cstdlib>

namespace mycoll {

// Profilers attach through this environment variable. Without one, calls need not format a name.
bool NvtxRange::has_listener() {
  static const bool is_attached = std::getenv("NVTX_INJECTION64_PATH") != nullptr;
  return is_attached;
}

NvtxRange::NvtxRange(const std::string& name, bool is_async) : is_async_(is_async) {
  if (is_async_) {
    id_ = nvtxRangeStartA(name.c_str());
  } else {
    nvtxRangePushA(name.c_str());
  }
}

NvtxRange::~NvtxRange() {
  if (is_async_) {
    nvtxRangeEnd(id_);
  } else {
    nvtxRangePop();
  }
}

}  // namespace mycoll
#else
namespace mycoll {

bool NvtxRange::has_listener() { return false; }
NvtxRange::NvtxRange(const std::string& /*name*/, bool is_async) : is_async_(is_async) {}
NvtxRange::~NvtxRange() = default;

}  // namespace mycoll
#endif
