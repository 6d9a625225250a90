#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "os/socket.h"

namespace mycoll {

static_assert(std::endian::native == std::endian::little, "records travel as they lie in memory");

// Carries short messages over a TCP socket, each prefixed with its length in two bytes. It never
// reads past the end of a message, so the socket can afterwards carry something else. No function
// blocks.
class ControlSocket {
 public:
  static constexpr size_t kShortMessage = 1280;
  static constexpr size_t kLongMessage = UINT16_MAX;

  explicit ControlSocket(Socket socket, size_t max_message = kShortMessage)
      : socket_(std::move(socket)), max_message_(max_message) {}

  [[nodiscard]] const Socket& socket() const { return socket_; }
  Socket release() { return std::move(socket_); }

  // Sends a message, cut to `max_message` bytes. What the socket does not take now goes out with a
  // later send() or receive(). A failure is thrown by receive(), not here.
  void send(std::string_view message);
  // Returns the next message, or nothing if it has not fully arrived. Throws PeerClosed at the end
  // of the stream, and an Error if the socket fails or the message is longer than `max_message`.
  std::optional<std::string> receive();

  // Whether the kernel has taken everything that was passed to send().
  [[nodiscard]] bool has_sent_all() const { return outgoing_.empty(); }

 private:
  void flush();
  // Reads until `incoming_` holds `bytes` bytes. Returns false if they have not all arrived.
  bool fill(size_t bytes);

  Socket socket_;
  size_t max_message_;
  std::string outgoing_;
  std::string incoming_;
  std::exception_ptr send_error_;
};

// The bytes of `record` as they lie in memory.
template <class Record>
std::string to_bytes(const Record& record) {
  static_assert(std::has_unique_object_representations_v<Record>, "padding would leak memory");
  return {reinterpret_cast<const char*>(&record), sizeof(record)};
}

// The inverse of to_bytes(). Throws an Error if `message` has the wrong size.
template <class Record>
Record from_bytes(std::string_view message) {
  if (message.size() != sizeof(Record)) throw Error("a message has the wrong size");
  Record record;
  std::memcpy(&record, message.data(), message.size());
  return record;
}

}  // namespace mycoll
