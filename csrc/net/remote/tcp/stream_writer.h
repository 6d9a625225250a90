#pragma once

#include <deque>
#include <span>
#include <string>

#include "net/remote/tcp/header.h"
#include "os/socket.h"

namespace mycoll {

// Writes one path's stream without blocking, and queues what the socket does not take. A position
// counts the stream's bytes from its start.
class StreamWriter {
 public:
  explicit StreamWriter(const Socket& socket) : socket_(socket) {}

  // Sends or queues `header`, unless that is null, and a piece of a payload. The piece is at
  // `source`, or in `slot` if that is null. What the socket does not take at once is copied to
  // `slot`, so `source` need not outlive the call. Returns the position after the piece.
  uint64_t post(const TcpHeader* header, std::span<std::byte> slot, const std::byte* source);
  // Makes post() only queue, until the next flush(), which then needs just one system call.
  void cork() { is_corked_ = true; }
  // Writes more of the queue, and returns whether the socket took any.
  bool flush();

  // Whether the kernel has transmitted the stream up to `position`. Having written it is not
  // enough: if the process ended and a credit then arrived, the kernel would reset the connection
  // and drop what it still holds.
  bool has_dispatched(uint64_t position);
  // The position up to which the peer's kernel has acknowledged the stream.
  [[nodiscard]] uint64_t delivered() const;
  // Why a write has failed. Empty if none has.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  struct Pending {
    TcpHeader header;
    size_t header_bytes;
    std::span<const std::byte> piece;

    [[nodiscard]] size_t size() const { return header_bytes + piece.size(); }
  };

  [[nodiscard]] size_t send(std::span<iovec> buffers, size_t bytes);

  const Socket& socket_;
  std::string failure_;
  std::deque<Pending> queue_;
  size_t begun_ = 0;        // Bytes of the first entry that have been sent.
  bool is_corked_ = false;  // Also while the socket did not take all of the last flush().
  uint64_t posted_ = 0;
  uint64_t written_ = 0;     // The position up to which the kernel has taken the stream.
  uint64_t dispatched_ = 0;  // The position up to which it is known to have transmitted it.
};

}  // namespace mycoll
