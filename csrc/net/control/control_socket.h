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

// Short notes over a socket, each after its length in two bytes. It never reads past the end of a
// note, so the socket can afterwards carry something else. No call blocks.
class ControlSocket {
 public:
  static constexpr size_t kShortMessage = 1280;
  static constexpr size_t kLongMessage = UINT16_MAX;

  explicit ControlSocket(Socket socket, size_t max_message = kShortMessage)
      : socket_(std::move(socket)), max_message_(max_message) {}

  [[nodiscard]] const Socket& socket() const { return socket_; }
  Socket release() { return std::move(socket_); }

  // A longer note is cut. What the socket does not take now goes with a later call.
  void send(std::string_view message);
  // Throws an Error if the stream ends, or announces too long a note.
  std::optional<std::string> receive();

  [[nodiscard]] bool has_sent_all() const { return outgoing_.empty(); }

 private:
  void flush();
  bool fill(size_t bytes);

  Socket socket_;
  size_t max_message_;
  std::string outgoing_;
  std::string incoming_;
  std::exception_ptr send_error_;
};

template <class Record>
std::string to_bytes(const Record& record) {
  static_assert(std::has_unique_object_representations_v<Record>, "padding would leak memory");
  return {reinterpret_cast<const char*>(&record), sizeof(record)};
}

template <class Record>
Record from_bytes(std::string_view message) {
  if (message.size() != sizeof(Record)) throw Error("a note has the wrong size");
  Record record;
  std::memcpy(&record, message.data(), message.size());
  return record;
}

}  // namespace mycoll
