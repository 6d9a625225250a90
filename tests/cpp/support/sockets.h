// Blocking helpers for the engine's non-blocking sockets.
#pragma once

#include <random>

#include "os/socket.h"
#include "support/threads.h"

namespace mycoll::test {

inline Address address(std::string_view text) { return Address::parse(text).value(); }  // NOLINT

template <class Poll>
auto eventually(const Poll& poll) {
  const Clock::time_point deadline = deadline_after(kTimeout);
  while (true) {
    if (auto result = poll()) return result;
    if (Clock::now() > deadline) throw Error("waited in vain");
    std::this_thread::sleep_for(200us);
  }
}

inline void send_all(const Socket& socket, std::string bytes) {
  eventually([&] {
    std::array piece{iovec{bytes.data(), bytes.size()}};
    return bytes.erase(0, socket.send(piece)).empty();
  });
}

// Returns all that a socket receives until the other side closes it.
inline std::string rest_of(const Socket& socket) {
  std::string all;
  std::array<char, 16384> buffer{};
  std::array piece{iovec{buffer.data(), buffer.size()}};
  eventually([&] {
    try {
      all.append(buffer.data(), socket.receive(piece));
      return false;
    } catch (const Error&) {
      return true;
    }
  });
  return all;
}

inline std::string garbage(std::mt19937& random, size_t bytes) {
  std::string text(bytes, 0);
  for (char& letter : text) letter = static_cast<char>(random() % 4 == 0 ? random() : random() % 3);
  return text;
}

// The two ends of a new connection over loopback.
struct SocketPair {
  Socket listener = Socket::listen(address("127.0.0.1:0"));
  Socket far = Socket::connect(listener.own_address());
  Socket near = eventually([&] { return listener.accept(); }).value_or(Socket());
};

}  // namespace mycoll::test
