// The control words of a GPU's links, as the relay that feeds them over the network sees them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/layout/link_layout.h"
#include "base/layout/signature.h"

namespace mycoll {

// Identifies a link's message. Never zero, so that it matches neither a fresh nor a cleaned slot.
MYCOLL_HOST_DEVICE uint32_t flag_of(uint32_t mask, uint64_t message) {
  return (static_cast<uint32_t>(message) & mask) | 0x80000000U;
}

// At LinkLayout::credit in the inbox.
struct ProxyCredit {
  uint64_t messages;
  // Where the kernel finds the lane's Staging: in host memory, or in the GPU's own if the network
  // card reaches that. Null until the connection is made, which a launch does not wait for.
  std::byte* slots;
};

// At LinkLayout::header.
struct ProxyHeader {
  using Words = std::array<uint64_t, 4>;

  // Each word has a quarter of the signature and the flag, so they may land in any order.
  static Words words_of(const Signature& signature, uint32_t flag) {
    const auto word = [&](uint64_t bits) { return (bits & UINT32_MAX) | uint64_t{flag} << 32; };
    return {word(signature.identity), word(signature.identity >> 32), word(signature.bytes),
            word(signature.bytes >> 32)};
  }
  static Signature signature_in(const Words& words) {
    return {(words[0] & UINT32_MAX) | words[1] << 32, (words[2] & UINT32_MAX) | words[3] << 32};
  }

  Words words;
  uint64_t payload_bytes;  // Only in the outbox.
};

static_assert(sizeof(ProxyHeader) <= LinkLayout::kLineBytes);

}  // namespace mycoll
