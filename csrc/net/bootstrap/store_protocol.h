// The key-value store for programs that bring none: how it is found, and its messages.
//
// A client proves that it knows the server's secret by the handshake of net/control/handshake.h.
// It then sends requests, each a StoreRequest followed by the key, a zero byte and the value. Only
// kPeek is answered: with pieces of the value, and then an empty message.
#pragma once

#include <array>
#include <cstdint>

#include "net/control/handshake.h"

namespace mycoll {

// Where one group's keys are. It has a fixed size and no pointers, so it can be sent as it is.
struct StoreAddress {
  static constexpr uint32_t kMagic = 0x6c6f636d;

  uint32_t magic = kMagic;
  int32_t version = 0;  // The server's wire_version().
  Secret secret{};
  uint64_t space = 0;                // Random. Keeps the keys of a server's groups apart.
  std::array<char, 96> endpoints{};  // As Address::text() writes them, separated by commas.
};

struct StoreRequest {
  enum Kind : uint64_t { kSet, kAppend, kPeek, kClear };

  Kind kind;
  uint64_t space;
};

// The most bytes of a value in one message, which leaves room for the request and the key.
inline constexpr size_t kStorePieceBytes = ControlSocket::kLongMessage - 1024;

// In the handshake, the server plays rank 0 of two, and every client rank 1.
inline Credentials store_credentials(const Secret& secret, bool is_server) {
  return {secret, is_server ? 0 : 1, 2};
}

}  // namespace mycoll
