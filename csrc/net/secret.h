#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace mycoll {

// A group's 128-bit key. Ranks learn it through the store, and never send it anywhere else.
using Secret = std::array<uint64_t, 2>;

// Returns 64 bits from the kernel's secure random generator.
uint64_t random_word();

// The SipHash-2-4 of `message`: a tag that only a holder of `secret` can compute.
uint64_t keyed_hash(const Secret& secret, std::span<const std::byte> message);

}  // namespace mycoll
