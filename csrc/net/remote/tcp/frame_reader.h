#pragma once

#include <array>
#include <functional>
#include <span>

#include "net/remote/tcp/header.h"
#include "net/remote/transport.h"

namespace mycoll {

// Reads frames from a connection's paths into the inbox, one frame at a time. A path that is ahead
// of the others waits in its socket's buffer.
class FrameReader {
 public:
  // Returns the socket of a further path, or null while that is not connected.
  using SocketOf = std::function<const Socket*(int path)>;

  FrameReader(const TransportContext& context, SocketOf socket_of)
      : context_(context), socket_of_(std::move(socket_of)) {}
  FrameReader(const FrameReader&) = delete;
  FrameReader& operator=(const FrameReader&) = delete;

  // Reads what has arrived, and returns whether anything came. Stops after a whole message, so that
  // the message is used while it is in the cache. Throws an Error for a malformed frame, and at the
  // end of a stream.
  bool read(bool is_main_path_readable);

 private:
  enum class Stage : uint8_t { kFrame, kPieceSizes, kPayload };

  bool read_further_paths();
  // Passes on what was read ahead, and goes from each complete stage to the next.
  void advance();
  void begin_payload();
  void end_frame();

  TransportContext context_;
  SocketOf socket_of_;
  Stage stage_ = Stage::kFrame;
  TcpHeader header_{};
  // By path, what the present stage has still to read from it.
  std::array<std::span<std::byte>, kMaxPaths> missing_{
      std::as_writable_bytes(std::span(&header_.frame, 1))};
  int unfinished_further_paths_ = 0;
  uint64_t messages_ = 0;
  // Lets one system call fetch a small message, or the end of one message and the start of the
  // next.
  std::array<std::byte, 4096> read_ahead_{};
  std::span<const std::byte> unused_;  // Within `read_ahead_`.
};

}  // namespace mycoll
