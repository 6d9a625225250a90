#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace mycoll {

// Known to a group's ranks through the store, and never sent over any other connection.
using Secret = std::array<uint64_t, 2>;

uint64_t random_word();

// SipHash-2-4: a tag that only those who know the secret can compute.
uint64_t keyed_hash(const Secret& secret, std::span<const std::byte> message);

}  // namespace mycoll
