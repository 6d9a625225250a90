// Frames over TCP: each is followed by its payload. The peer has a free slot for whatever we send,
// so it can always empty its socket, and one lane never holds up another.

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <optional>

#include "net/remote/transport.h"

namespace mycoll {
namespace {

class FrameWriter {
 public:
  explicit FrameWriter(const Socket& socket) : socket_(socket) {}

  // Sends or queues a frame. Its payload is at `source`, or in `slot` if that is null. What the
  // socket does not take at once is copied to `slot`, so `source` need not outlive the call.
  void post(const Frame& frame, std::byte* slot, const std::byte* source) {
    queue_.push_back({frame, source != nullptr ? source : slot});
    if (!is_full_) flush();
    if (queue_.empty() || queue_.back().payload == slot) return;
    const size_t gone = queue_.size() == 1 ? std::max(begun_, sizeof(Frame)) - sizeof(Frame) : 0;
    std::copy(source + gone, source + frame.bytes, slot + gone);
    queue_.back().payload = slot;
  }

  bool flush() {
    if (queue_.empty()) return false;
    std::array<iovec, 2 * kBatch> pieces;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    size_t count = 0;
    size_t skip = begun_;
    size_t offered = 0;
    const auto add = [&](const void* data, size_t bytes) {
      const size_t skipped = std::min(skip, bytes);
      skip -= skipped;
      offered += bytes - skipped;
      if (skipped == bytes) return;
      pieces[count++] = {static_cast<std::byte*>(const_cast<void*>(data)) + skipped,
                         bytes - skipped};
    };
    for (size_t at = 0; at < std::min(queue_.size(), kBatch); ++at) {
      add(&queue_[at].frame, sizeof(Frame));
      add(queue_[at].payload, queue_[at].frame.bytes);
    }

    const size_t sent = send(std::span(pieces).first(count), offered);
    is_full_ = sent < offered;
    written_ += sent;
    for (begun_ += sent; !queue_.empty() && begun_ >= queue_.front().size(); queue_.pop_front()) {
      begun_ -= queue_.front().size();
    }
    return sent > 0;
  }

  // Whether the kernel has transmitted the stream's first `bytes` bytes. Having written them is not
  // enough: if the process ended and a credit then arrived, the kernel would reset the connection
  // and drop what it still holds.
  bool has_dispatched(uint64_t bytes) {
    if (dispatched_ < bytes && bytes <= written_) {
      dispatched_ = written_ - std::min<uint64_t>(socket_.unsent_bytes(), written_);
    }
    return bytes <= dispatched_;
  }

  // How many of the stream's bytes the peer's kernel has acknowledged.
  [[nodiscard]] uint64_t delivered() const {
    return written_ - std::min<uint64_t>(socket_.unacknowledged_bytes(), written_);
  }

 private:
  static constexpr size_t kBatch = 16;

  struct Pending {
    Frame frame;
    const std::byte* payload;

    [[nodiscard]] size_t size() const { return sizeof(Frame) + frame.bytes; }
  };

  // Returns how many bytes were sent. After an error it claims all `bytes`, and so discards them:
  // the FrameReader reports the end of the connection, after it has read the peer's last frames.
  [[nodiscard]] size_t send(std::span<iovec> pieces, size_t bytes) const {
    try {
      return socket_.send(pieces);
    } catch (const Error&) {
      socket_.stop_sending();  // Whatever the cause, nothing may follow a gap in the stream.
      return bytes;
    }
  }

  const Socket& socket_;
  std::deque<Pending> queue_;
  size_t begun_ = 0;         // Bytes of the first entry that have been sent.
  bool is_full_ = false;     // The socket did not take all of the last flush().
  uint64_t written_ = 0;     // Bytes of the stream that the kernel has taken.
  uint64_t dispatched_ = 0;  // Bytes of the stream that the kernel is known to have transmitted.
};

class FrameReader {
 public:
  explicit FrameReader(const TransportContext& context) : context_(context) {}

  // Reads from the socket, and returns whether anything came. Stops after a whole message, so that
  // the message is used while it is in the cache.
  bool read() {
    bool moved = false;
    for (const uint64_t before = messages_; messages_ == before; moved = true) {
      std::array pieces{iovec{missing_.data(), missing_.size()},
                        iovec{ahead_.data(), ahead_.size()}};
      const size_t received = context_.socket.receive(pieces);
      if (received == 0) break;
      const size_t in_place = std::min(received, missing_.size());
      advance(in_place);
      for (auto rest = std::span(ahead_).first(received - in_place); !rest.empty();) {
        const size_t taken = std::min(rest.size(), missing_.size());
        std::memcpy(missing_.data(), rest.data(), taken);
        rest = rest.subspan(taken);
        advance(taken);
      }
      if (received < in_place + ahead_.size()) return true;  // The socket is empty.
    }
    return moved;
  }

 private:
  std::span<std::byte> room_for_frame() { return std::as_writable_bytes(std::span(&frame_, 1)); }

  void advance(size_t bytes) {
    missing_ = missing_.subspan(bytes);
    if (missing_.empty() && !is_in_payload_) {
      missing_ = {context_.staging.host + context_.flow.offset_of(frame_), frame_.bytes};
      is_in_payload_ = true;
    }
    if (missing_.empty()) {
      context_.flow.record(frame_);
      if (frame_.has_message()) ++messages_;
      missing_ = room_for_frame();
      is_in_payload_ = false;
    }
  }

  TransportContext context_;
  Frame frame_{};
  // The part of the current frame or payload that is still to be read. Never empty.
  std::span<std::byte> missing_ = room_for_frame();
  bool is_in_payload_ = false;
  uint64_t messages_ = 0;
  // A read-ahead buffer, which lets one system call fetch a small message, or the end of one
  // message and the start of the next.
  std::array<std::byte, 4096> ahead_{};
};

class TcpTransport final : public NetTransport {
 public:
  explicit TcpTransport(const TransportContext& context)
      : outbox_(context.staging.host + context.staging.layout.end()),
        peer_(context.socket.peer_text()),
        writer_(context.socket),
        reader_(context) {}

  [[nodiscard]] std::string_view name() const override { return "tcp"; }
  [[nodiscard]] std::string description() const override { return "tcp to " + peer_; }
  [[nodiscard]] bool uses_device_memory() const override { return false; }
  [[nodiscard]] bool uses_socket() const override { return true; }

  uint64_t post(const Frame& frame, uint32_t offset, const std::byte* source) override {
    writer_.post(frame, outbox_ + offset, source);
    return posted_bytes_ += sizeof(Frame) + frame.bytes;
  }
  bool has_dispatched(uint64_t ticket) override { return writer_.has_dispatched(ticket); }
  [[nodiscard]] uint64_t last_delivered() const override { return writer_.delivered(); }

  bool poll(bool is_socket_readable) override {
    const bool wrote = writer_.flush();
    return (is_socket_readable && reader_.read()) || wrote;
  }

 private:
  std::byte* outbox_;
  std::string peer_;
  uint64_t posted_bytes_ = 0;
  FrameWriter writer_;
  FrameReader reader_;
};

}  // namespace

std::unique_ptr<NetTransport> make_tcp_transport(const TransportContext& context) {
  return std::make_unique<TcpTransport>(context);
}

}  // namespace mycoll
