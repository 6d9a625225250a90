// The headers and credits by which a kernel and the proxy thread run a link to another host.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/layout/link_layout.h"
#include "base/layout/signature.h"

namespace mycoll {

// The flag that marks message number `message` of a link: its bits in `mask`, with the top bit set.
// Never zero, so that it matches neither a fresh nor a cleaned slot.
MYCOLL_HOST_DEVICE uint32_t flag_of(uint32_t mask, uint64_t message) {
  return (static_cast<uint32_t>(message) & mask) | 0x80000000U;
}

// What the proxy writes for the kernel at LinkLayout::credit in the inbox.
struct ProxyCredit {
  uint64_t messages;  // How many of the kernel's messages the peer has consumed.
  // The device address of the Staging that holds the lane's slots: in host memory, or in GPU memory
  // if the NIC can reach that. Null until the connection is made, which a launch does not wait for.
  std::byte* slots;
  uint64_t is_fast;  // Nonzero while the network is measured to be too fast for coding to pay.
};

// A message's header at LinkLayout::header, as the proxy reads and writes it.
struct ProxyHeader {
  using Words = std::array<uint64_t, 4>;

  // Encodes a header. Each word has a quarter of the signature and a copy of the flag, so the words
  // may land in any order.
  static Words words_of(const Signature& signature, uint32_t flag) {
    const auto word = [&](uint64_t bits) { return (bits & UINT32_MAX) | uint64_t{flag} << 32; };
    return {word(signature.identity), word(signature.identity >> 32), word(signature.bytes),
            word(signature.bytes >> 32)};
  }
  static Signature signature_in(const Words& words) {
    return {(words[0] & UINT32_MAX) | words[1] << 32, (words[2] & UINT32_MAX) | words[3] << 32};
  }

  Words words;
};

static_assert(sizeof(ProxyHeader) == 2 * kPackBytes);

}  // namespace mycoll
