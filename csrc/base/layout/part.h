// How a call's buffers look to an executor: parts, each cut into slices that fit a link's slot.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/collective.h"
#include "base/portable.h"

namespace mycoll {

// The piece of a part that one pass of a plan handles.
struct Slice {
  std::byte* data;
  uint32_t bytes;
};

// A contiguous piece of a call's input or output, such as the data for one peer.
//
// The sender and the receiver each derive `slice_bytes` and `protocol` from `bytes` alone (for the
// chunks of one buffer, from the first chunk's), so they agree even where no rank knows every
// part's size, as in an uneven all_to_all.
struct Part {
  std::byte* data;
  uint64_t bytes;
  uint32_t slice_bytes;
  Protocol protocol;

  // An empty part still has one slice, whose message carries the call's signature.
  [[nodiscard]] MYCOLL_HOST_DEVICE bool has_slice(uint64_t index) const {
    return index == 0 || index * slice_bytes < bytes;
  }
  [[nodiscard]] MYCOLL_HOST_DEVICE uint64_t slice_count() const {
    return bytes == 0 ? 1 : ceil_div<uint64_t>(bytes, slice_bytes);
  }
  [[nodiscard]] MYCOLL_HOST_DEVICE Slice slice(uint64_t index) const {
    const uint64_t begin = index * slice_bytes;
    const uint64_t rest = bytes - begin;
    return {data + begin, rest < slice_bytes ? static_cast<uint32_t>(rest) : slice_bytes};
  }
};

}  // namespace mycoll
