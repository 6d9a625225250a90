// What a TCP transport sends. The main path carries each frame's header, followed by the first
// piece of its payload. A further path carries only pieces, in the order of their frames.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "net/remote/flow_control.h"
#include "net/topic.h"

namespace mycoll {

// By path, the bytes of a payload that it carries. The pieces follow each other in that order.
using PieceSizes = std::array<uint32_t, kMaxPaths>;

struct TcpHeader {
  Frame frame;
  PieceSizes pieces;  // Sent only if `frame.is_split`.

  // The bytes that are sent.
  [[nodiscard]] std::span<const std::byte> bytes() const {
    return std::as_bytes(std::span(this, 1))
        .first(sizeof(frame) + (frame.is_split != 0 ? sizeof(pieces) : 0));
  }
};
static_assert(offsetof(TcpHeader, pieces) == sizeof(Frame));

}  // namespace mycoll
