#include "net/control/forwarder.h"

#include <array>
#include <optional>
#include <span>
#include <utility>

#include "net/control/control_socket.h"

namespace mycoll {
namespace {

// The first byte of a request: what listens at the address that follows.
constexpr char kToForwarder = 'f';
constexpr char kToRank = 'r';

}  // namespace

// One of a tunnel's two sockets, and what has been read from it. A function throws an Error if the
// way between the two ranks is broken.
class Forwarder::Side {
 public:
  Side(Socket socket, bool is_forwarder) : socket_(std::move(socket)), is_forwarder_(is_forwarder) {
    socket_.reset_on_close(true);
  }

  [[nodiscard]] const Socket& socket() const { return socket_; }
  // Whether its whole stream has been passed on.
  [[nodiscard]] bool has_ended() const { return has_ended_; }

  // Copies until a socket would block. Flow control between the two ranks ensures that one will.
  void pass_on_to(const Side& other) {
    while (!has_ended_) {
      if (unsent_.empty()) read();
      if (has_ended_) other.socket_.stop_sending();
      const size_t sent = unsent_.empty() ? 0 : other.write(unsent_);
      if (sent == 0) return;
      unsent_ = unsent_.subspan(sent);
    }
  }

 private:
  using Buffer = std::array<std::byte, 128 << 10>;

  void read() try {
    std::array buffer{iovec{buffer_->data(), buffer_->size()}};
    unsent_ = std::span(*buffer_).first(socket_.receive(buffer));
  } catch (const ConnectionReset&) {
    if (is_forwarder_) throw;
    has_ended_ = true;  // A rank resets the connection if it ends with data unread.
  } catch (const ConnectionRefused&) {
    if (is_forwarder_) throw;
    has_ended_ = true;
  } catch (const PeerClosed&) {
    has_ended_ = true;
  }

  // Discards what a rank that has ended can no longer take, since its own last data must still
  // arrive.
  [[nodiscard]] size_t write(std::span<std::byte> bytes) const try {
    std::array buffer{iovec{bytes.data(), bytes.size()}};
    return socket_.send(buffer);
  } catch (const ConnectionReset&) {
    if (is_forwarder_) throw;
    return bytes.size();
  } catch (const ConnectionRefused&) {
    if (is_forwarder_) throw;
    return bytes.size();
  }

  Socket socket_;
  bool is_forwarder_;
  bool has_ended_ = false;
  std::unique_ptr<Buffer> buffer_ = std::make_unique_for_overwrite<Buffer>();
  std::span<std::byte> unsent_;
};

class Forwarder::Tunnel {
 public:
  Tunnel(Socket client, bool is_forwarder)
      : requester_(std::move(client)), is_from_forwarder_(is_forwarder) {}

  [[nodiscard]] bool is_ready(const Epoll& epoll) const {
    if (!sides_) return epoll.is_ready(requester_.socket());
    return epoll.is_ready(sides_->first.socket()) || epoll.is_ready(sides_->second.socket());
  }

  // Does what it can without blocking, and returns whether the tunnel has ended.
  bool advance(const Forwarder& owner) try {
    if (!sides_) read_request(owner);
    if (!sides_) return false;
    auto& [near, far] = *sides_;
    near.pass_on_to(far);
    far.pass_on_to(near);
    if (!near.has_ended() || !far.has_ended()) return false;
    near.socket().reset_on_close(false);
    far.socket().reset_on_close(false);
    return true;
  } catch (const Error&) {
    return true;
  }

 private:
  void read_request(const Forwarder& owner) {
    const std::optional<std::string> request = requester_.receive();
    if (!request) return;
    const std::optional<Address> next = Address::parse(request->substr(request->empty() ? 0 : 1));
    if (!next || !owner.may_reach_(*next)) throw Error("the address is none of the group's");
    Socket far = Socket::connect(*next);
    owner.epoll_.watch(far, Epoll::kOnChange);
    sides_.emplace(Side(requester_.release(), is_from_forwarder_),
                   Side(std::move(far), request->front() == kToForwarder));
  }

  ControlSocket requester_;
  bool is_from_forwarder_;
  std::optional<std::pair<Side, Side>> sides_;  // Empty until the request has arrived.
};

std::string Forwarder::request(const Address& next, bool is_forwarder) {
  return (is_forwarder ? kToForwarder : kToRank) + next.text();
}

Forwarder::Forwarder(std::function<bool(const Address&)> may_reach)
    : may_reach_(std::move(may_reach)) {}

Forwarder::~Forwarder() = default;

void Forwarder::add(Socket client, bool is_forwarder) {
  const std::scoped_lock lock(mutex_);
  epoll_.watch(client, Epoll::kOnChange);  // A new socket is writable, which wakes the thread.
  if (connections_ == 0) SocketThread::for_forwarding().add(shared_from_this());
  added_.emplace_back(std::move(client), is_forwarder);
  ++connections_;
}

bool Forwarder::serve() {
  epoll_.refresh();
  std::unique_lock lock(mutex_);  // After the refresh, so that every ready socket has its tunnel.
  tunnels_.splice(tunnels_.end(), added_);
  lock.unlock();
  const size_t ended = tunnels_.remove_if([&](Tunnel& tunnel) {
    if (!tunnel.is_ready(epoll_)) return false;
    last_active_ = Clock::now();
    return tunnel.advance(*this);
  });
  lock.lock();
  connections_ -= ended;
  if (ended > 0 && connections_ == 0) {
    SocketThread::for_forwarding().remove(*this);
    SocketThread::instance().wake();
  }
  return false;
}

}  // namespace mycoll
