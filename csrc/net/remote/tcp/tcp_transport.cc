// Frames over TCP. The peer has a free slot for whatever we send, so it can always empty its
// sockets, and one lane never holds up another.
//
// If the two hosts are joined by several pairs of NICs, large payloads are split among them. Their
// paths are connected in the background when the first large payload is sent. A ticket is a
// position in the main path's stream, which has the header of every frame.

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "net/remote/tcp/frame_reader.h"
#include "net/remote/tcp/path_scheduler.h"
#include "net/remote/tcp/stream_writer.h"

namespace mycoll {
namespace {

// A path's writer, and those of its pieces that the PathScheduler has assigned and that are not
// known to be delivered.
struct OutgoingPath {
  struct Piece {
    uint64_t ticket;  // Of its frame.
    uint64_t end;     // Its position in this path's stream.
    uint32_t bytes;
  };

  explicit OutgoingPath(const Socket& socket) : writer(socket) {}

  // Drops the pieces that end by position `delivered`, and returns how many bytes are left.
  uint64_t backlog_after(uint64_t delivered) {
    while (!pieces.empty() && pieces.front().end <= delivered) pieces.pop_front();
    uint64_t backlog = 0;
    for (const Piece& piece : pieces)
      backlog += std::min<uint64_t>(piece.bytes, piece.end - delivered);
    return backlog;
  }

  StreamWriter writer;
  std::deque<Piece> pieces;
};

class TcpTransport final : public NetTransport {
 public:
  TcpTransport(const TransportContext& context, FurtherPaths paths)
      : socket_(context.socket),
        outbox_(context.staging.host + context.staging.layout.end()),
        peer_(context.socket.peer_text()),
        take_socket_(std::move(paths.take)),
        unconnected_(std::move(paths.usable)),
        main_(outgoing_.try_emplace(0, context.socket).first->second),
        reader_(context, std::bind_front(&TcpTransport::socket_of, this)) {
    if (!unconnected_.empty()) scheduler_ = std::make_unique<PathScheduler>();
  }

  [[nodiscard]] std::string_view name() const override { return "tcp"; }
  [[nodiscard]] std::string description() const override { return "tcp to " + peer_; }
  [[nodiscard]] bool uses_device_memory() const override { return false; }
  [[nodiscard]] bool uses_socket() const override { return true; }

  uint64_t post(const Frame& frame, uint32_t offset, const std::byte* source) override {
    const std::span slot(outbox_ + offset, frame.bytes);
    if (scheduler_ && frame.bytes >= kLeastTimedBytes) return post_split(frame, slot, source);
    const TcpHeader header{frame, {}};
    return main_.writer.post(&header, slot, source);
  }

  bool has_dispatched(uint64_t ticket) override {
    for (auto& [number, path] : outgoing_) {
      for (const OutgoingPath::Piece& piece : path.pieces) {
        if (piece.ticket <= ticket && !path.writer.has_dispatched(piece.end)) return false;
      }
    }
    return main_.writer.has_dispatched(ticket);
  }

  uint64_t last_delivered() override {
    const uint64_t on_main_path = main_.writer.delivered();
    uint64_t ticket = on_main_path;
    for (auto& [number, path] : outgoing_) {
      if (path.pieces.empty()) continue;
      const uint64_t delivered = number == 0 ? on_main_path : path.writer.delivered();
      scheduler_->observe(number, path.backlog_after(delivered), Clock::now());
      if (!path.pieces.empty()) ticket = std::min(ticket, path.pieces.front().ticket - 1);
    }
    return ticket;
  }

  bool poll(bool is_socket_readable) override try {
    bool wrote = false;
    for (auto& [number, path] : outgoing_) wrote |= path.writer.flush();
    if (reader_.read(is_socket_readable) || wrote) return true;
    check_paths();
    return false;
  } catch (const PeerClosed&) {
    // The kernel reports a socket's error only once, and after that a clean end.
    if (!main_.writer.failure().empty()) throw LinkError(main_.writer.failure());
    throw;
  }

 private:
  void check_paths() {
    constexpr std::chrono::milliseconds kInterval(200);
    if (Clock::now() < next_check_) return;
    next_check_ = Clock::now() + kInterval;
    const auto check = [](const Socket& socket) {
      if (socket.is_silent()) throw LinkError(concat("no answer from ", socket.peer_text()));
    };
    check(socket_);
    for (const auto& [number, socket] : sockets_) {
      check(socket);
      // A further path is read only while a piece is due on it, so its end would go unseen.
      if (socket.is_closed()) throw LinkError("the connection over one pair of NICs was reset");
    }
  }

  uint64_t post_split(const Frame& frame, std::span<std::byte> slot, const std::byte* source) {
    connect_paths();
    last_delivered();  // Or a pause since the last look would count as time spent on old pieces.
    TcpHeader header{frame, scheduler_->split(frame.bytes, Clock::now())};
    header.frame.is_split = header.pieces[0] < frame.bytes ? 1 : 0;
    uint64_t ticket = 0;
    size_t offset = 0;
    for (auto& [number, path] : outgoing_) {
      const uint32_t bytes = header.pieces.at(number);
      if (number != 0 && bytes == 0) continue;
      const uint64_t end =
          path.writer.post(number == 0 ? &header : nullptr, slot.subspan(offset, bytes),
                           source != nullptr ? source + offset : nullptr);
      if (number == 0) ticket = end;
      if (bytes > 0) path.pieces.push_back({ticket, end, bytes});
      offset += bytes;
    }
    return ticket;
  }

  void connect_paths() {
    std::erase_if(unconnected_, [&](int path) {
      const Socket* socket = socket_of(path);
      if (socket == nullptr) return false;
      outgoing_.try_emplace(path, *socket);
      scheduler_->add(path);
      return true;
    });
  }

  const Socket* socket_of(int path) {
    if (const auto known = sockets_.find(path); known != sockets_.end()) return &known->second;
    std::optional<Socket> socket = take_socket_(path);
    return socket ? &sockets_.emplace(path, std::move(*socket)).first->second : nullptr;
  }

  const Socket& socket_;
  Clock::time_point next_check_;
  std::byte* outbox_;
  std::string peer_;
  std::function<std::optional<Socket>(int path)> take_socket_;
  std::vector<int> unconnected_;   // The usable paths that are not in `outgoing_` yet.
  std::map<int, Socket> sockets_;  // Of the further paths.
  std::map<int, OutgoingPath> outgoing_;
  OutgoingPath& main_;
  std::unique_ptr<PathScheduler> scheduler_;  // Null if only the main path is usable.
  FrameReader reader_;
};

}  // namespace

std::unique_ptr<NetTransport> make_tcp_transport(const TransportContext& context,
                                                 FurtherPaths paths) {
  return std::make_unique<TcpTransport>(context, std::move(paths));
}

}  // namespace mycoll
