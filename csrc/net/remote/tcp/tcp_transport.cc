// Frames over TCP. The peer has a free slot for whatever we send, so it can always empty its
// sockets, and one lane never holds up another.
//
// If the two hosts are joined by several pairs of NICs, large payloads are split among them. Their
// paths are connected in the background when the first large payload is sent. The main path has the
// header of every frame. Tickets count the frames from one.

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "net/remote/tcp/frame_reader.h"
#include "net/remote/tcp/path_scheduler.h"
#include "net/remote/tcp/stream_writer.h"

namespace mycoll {
namespace {

// A path's writer, and those of its pieces of frames that are not known to be delivered.
struct OutgoingPath {
  struct Piece {
    uint64_t ticket;  // Of its frame.
    uint64_t end;     // Its position in this path's stream.
    uint32_t bytes;   // As far as the PathScheduler counts them.
  };

  explicit OutgoingPath(const Socket& socket) : writer(socket) {}

  // Drops the pieces that have been delivered, and returns how many bytes are left.
  uint64_t update_backlog() {
    delivered = writer.delivered();
    while (!pieces.empty() && pieces.front().end <= delivered) pieces.pop_front();
    uint64_t backlog = 0;
    for (const Piece& piece : pieces)
      backlog += std::min<uint64_t>(piece.bytes, piece.end - delivered);
    return backlog;
  }

  // Whether the pieces of the frames up to `ticket` have left this host.
  bool has_dispatched(uint64_t ticket) {
    const auto later = std::ranges::upper_bound(pieces, ticket, {}, &Piece::ticket);
    return later == pieces.begin() || writer.has_dispatched(std::prev(later)->end);
  }

  StreamWriter writer;
  std::deque<Piece> pieces;
  uint64_t delivered = 0;  // The position that update_backlog() last found acknowledged.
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
    if (waiting_.empty() && try_transmit(frame, slot, source)) return transmitted_;
    if (source != nullptr) std::copy_n(source, slot.size(), slot.data());
    waiting_.emplace_back(frame, slot);
    return transmitted_ + waiting_.size();
  }

  void post_credits(std::span<const Frame> frames) override {
    if (frames.size() > 1 && waiting_.empty()) main_.writer.cork();
    NetTransport::post_credits(frames);
    main_.writer.flush();
  }

  bool has_dispatched(uint64_t ticket) override {
    return ticket <= transmitted_ && std::ranges::all_of(outgoing_, [&](auto& entry) {
             return entry.second.has_dispatched(ticket);
           });
  }

  Delivery check_delivery() override {
    uint64_t ticket = transmitted_;
    uint64_t bytes = 0;
    for (auto& [number, path] : outgoing_) {
      if (!path.pieces.empty()) {
        const uint64_t backlog = path.update_backlog();
        if (scheduler_) scheduler_->observe(number, backlog, Clock::now());
      }
      if (!path.pieces.empty()) ticket = std::min(ticket, path.pieces.front().ticket - 1);
      bytes += path.delivered;
    }
    return {ticket, bytes};
  }

  bool poll(bool is_socket_readable) override try {
    bool wrote = false;
    for (; !waiting_.empty() && try_transmit(waiting_[0].first, waiting_[0].second, nullptr);
         wrote = true) {
      waiting_.pop_front();
    }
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

  // Returns false, having done nothing, for a payload that is to be split later.
  bool try_transmit(const Frame& frame, std::span<std::byte> slot, const std::byte* source) {
    if (scheduler_ && frame.bytes >= kLeastTimedBytes) {
      connect_paths();
      check_delivery();  // Or a pause since the last look would count as time spent on old pieces.
      if (!scheduler_->has_room()) return false;
      transmit_split(frame, slot, source);
      return true;
    }
    // Nobody else asks for the delivery of small frames, which is what drops their pieces.
    constexpr uint64_t kFramesPerLook = 256;
    if (transmitted_++ % kFramesPerLook == 0) check_delivery();
    const TcpHeader header{frame, {}};
    main_.pieces.push_back({transmitted_, main_.writer.post(&header, slot, source), 0});
    return true;
  }

  void transmit_split(const Frame& frame, std::span<std::byte> slot, const std::byte* source) {
    TcpHeader header{frame, scheduler_->split(frame.bytes, Clock::now())};
    header.frame.is_split = header.pieces[0] < frame.bytes ? 1 : 0;
    ++transmitted_;
    size_t offset = 0;
    for (auto& [number, path] : outgoing_) {
      const uint32_t bytes = header.pieces.at(number);
      if (number != 0 && bytes == 0) continue;
      const uint64_t end =
          path.writer.post(number == 0 ? &header : nullptr, slot.subspan(offset, bytes),
                           source != nullptr ? source + offset : nullptr);
      path.pieces.push_back({transmitted_, end, bytes});
      offset += bytes;
    }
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
  uint64_t transmitted_ = 0;                  // How many frames the writers have been given.
  std::deque<std::pair<Frame, std::span<std::byte>>> waiting_;  // The later ones, in their slots.
  FrameReader reader_;
};

}  // namespace

std::unique_ptr<NetTransport> make_tcp_transport(const TransportContext& context,
                                                 FurtherPaths paths) {
  return std::make_unique<TcpTransport>(context, std::move(paths));
}

}  // namespace mycoll
