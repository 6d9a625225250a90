#include "os/socket.h"

#include <linux/sockios.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <memory>

#include "base/error.h"

namespace mycoll {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

[[noreturn]] void throw_bare_errno() {
  const int code = errno;
  const std::string text = std::generic_category().message(code);
  if (code == ECONNRESET || code == EPIPE) throw ConnectionReset(text);
  if (code == ECONNREFUSED) throw ConnectionRefused(text);
  throw LinkError(text);
}

tcp_info info_of(int fd) {
  tcp_info info{};
  socklen_t size = sizeof(info);
  getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

Duration silence_in(const tcp_info& info) {
  if (std::max(info.tcpi_retransmits, info.tcpi_probes) < 2) return {};
  return std::chrono::milliseconds(std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv));
}

// Only for options that tune a socket, which works without them too.
void set_option(int fd, int level, int option, int value) {
  setsockopt(fd, level, option, &value, sizeof(value));
}

Socket make_stream(int number, std::string_view call) {
  Socket made(PrivateFd(number, call));
  set_option(number, IPPROTO_TCP, TCP_NODELAY, 1);
  made.probe_every(Socket::kRareProbes);
  return made;
}

Socket make_stream_for(const Address& address) {
  return make_stream(socket(address.is_v6() ? AF_INET6 : AF_INET, SOCK_STREAM | kFlags, 0),
                     "socket");
}

std::optional<Address> address_of(int fd, decltype(&getsockname) query) {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  return query(fd, address, &size) == 0 ? Address::from(address) : std::nullopt;
}

msghdr message_of(std::span<iovec> pieces) {
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  return message;
}

size_t bytes_moved(ssize_t result) {
  if (result < 0 && errno != EAGAIN && errno != EINTR) throw_bare_errno();
  return result < 0 ? 0 : result;
}

}  // namespace

Socket Socket::listen(const Address& address) {
  Socket made = make_stream_for(address);
  if (bind(made.fd(), address.get(), address.size()) != 0) throw_errno("bind");
  if (::listen(made.fd(), SOMAXCONN) != 0) throw_errno("listen");
  return made;
}

Socket Socket::connect(const Address& address, const std::optional<Address>& source) {
  Socket made = make_stream_for(address);
  if (source) {
    // Leaves the choice of a port to connect(), which can use one port for many destinations.
    set_option(made.fd(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    const Address local = source->without_port();
    if (bind(made.fd(), local.get(), local.size()) != 0) throw_bare_errno();
  }
  if (::connect(made.fd(), address.get(), address.size()) != 0 && errno != EINPROGRESS) {
    throw_bare_errno();
  }
  return made;
}

std::optional<Socket> Socket::accept() const {
  while (true) {
    const int number = accept4(fd(), nullptr, nullptr, kFlags);
    if (number < 0 && errno == EAGAIN) return std::nullopt;
    if (number < 0 && (errno == ECONNABORTED || errno == EINTR)) continue;
    return make_stream(number, "accept");
  }
}

Address Socket::own_address() const {
  const std::optional<Address> address = address_of(fd(), getsockname);
  if (!address) throw_errno("getsockname");
  return *address;
}

std::string Socket::peer_text() const {
  const std::optional<Address> address = address_of(fd(), getpeername);
  return address ? address->ip() : "an unknown address";
}

size_t Socket::send(std::span<iovec> pieces) const {
  const msghdr message = message_of(pieces);
  return bytes_moved(sendmsg(fd(), &message, MSG_NOSIGNAL));
}

size_t Socket::receive(std::span<iovec> pieces) const {
  msghdr message = message_of(pieces);
  const ssize_t result = recvmsg(fd(), &message, 0);
  if (result == 0) throw PeerClosed("closed by the other side");
  return bytes_moved(result);
}

void Socket::stop_sending() const { shutdown(fd(), SHUT_WR); }

void Socket::reset_on_close(bool resets) const {
  const linger option{.l_onoff = resets ? 1 : 0, .l_linger = 0};
  setsockopt(fd(), SOL_SOCKET, SO_LINGER, &option, sizeof(option));
}

void Socket::probe_every(std::chrono::seconds interval, std::chrono::seconds limit) const {
  constexpr int kMostProbes = 127;
  set_option(fd(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(fd(), IPPROTO_TCP, TCP_KEEPIDLE, static_cast<int>(interval.count()));
  set_option(fd(), IPPROTO_TCP, TCP_KEEPINTVL, static_cast<int>(interval.count()));
  set_option(fd(), IPPROTO_TCP, TCP_KEEPCNT, kMostProbes);
  set_option(fd(), IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(1000 * limit.count()));
}

bool Socket::is_half_closed() const { return info_of(fd()).tcpi_state == TCP_CLOSE_WAIT; }

bool Socket::is_closed() const { return info_of(fd()).tcpi_state == TCP_CLOSE; }

Duration Socket::silence() const { return silence_in(info_of(fd())); }

bool Socket::is_silent() const {
  constexpr std::chrono::milliseconds kLongestSilence(2900);
  const tcp_info info = info_of(fd());
  if (info.tcpi_state == TCP_SYN_SENT) return info.tcpi_retransmits >= 2;
  return silence_in(info) > kLongestSilence;
}

void Socket::acknowledge() const { set_option(fd(), IPPROTO_TCP, TCP_QUICKACK, 1); }

size_t Socket::unsent_bytes() const {
  int bytes = 0;
  return ioctl(fd(), SIOCOUTQNSD, &bytes) == 0 ? bytes : 0;
}

size_t Socket::unacknowledged_bytes() const {
  int bytes = 0;
  return ioctl(fd(), SIOCOUTQ, &bytes) == 0 ? bytes : 0;
}

std::optional<Address> own_address_towards(const Address& address) {
  // Connecting a datagram socket picks a route, and sends nothing.
  const Fd probe(socket(address.get()->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (::connect(probe.number(), address.get(), address.size()) != 0) return std::nullopt;
  return address_of(probe.number(), getsockname);
}

std::optional<Address> own_address_towards(const std::string& name) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* first = nullptr;
  if (name.empty() || getaddrinfo(name.c_str(), "9", &hints, &first) != 0) return std::nullopt;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    const std::optional<Address> address = Address::from(entry->ai_addr);
    const std::optional<Address> own = address ? own_address_towards(*address) : std::nullopt;
    if (own && !own->is_loopback() && !own->needs_scope()) return own;
  }
  return std::nullopt;
}

void allow_many_sockets() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1 << 17));
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace mycoll
