#pragma once

#include <sys/uio.h>

#include <optional>
#include <span>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "os/address.h"
#include "os/private_fd.h"

namespace mycoll {

// A connection has ended or could not be made. Unlike after malformed data, a new one may work.
class LinkError : public Error {
 public:
  using Error::Error;
};

// The other host has answered that nothing listens at the address.
class ConnectionRefused : public LinkError {
 public:
  using LinkError::LinkError;
};

// The other side has closed the connection, or its process has ended.
class PeerClosed : public LinkError {
 public:
  using LinkError::LinkError;
};

// The other side has closed the connection abruptly, so the stream may lack its end.
class ConnectionReset : public PeerClosed {
 public:
  using PeerClosed::PeerClosed;
};

// Whether `error` is the orderly end of a stream.
inline bool is_clean_end(const Error& error) {
  return dynamic_cast<const PeerClosed*>(&error) != nullptr &&
         dynamic_cast<const ConnectionReset*>(&error) == nullptr;
}

// A non-blocking TCP socket. A call that fails throws an Error that says what went wrong.
class Socket {
 public:
  // The default for probe_every(). Firewalls and NATs forget connections that are silent for a few
  // minutes.
  static constexpr std::chrono::seconds kRareProbes{60};

  Socket() = default;
  explicit Socket(PrivateFd fd) : fd_(std::move(fd)) {}

  // Listens on `address`, or on a free port if its port is 0.
  static Socket listen(const Address& address);
  // Starts to connect, without waiting. If the attempt fails later, send() throws. `source` is the
  // local IP address to connect from; by default the routing table picks it.
  static Socket connect(const Address& address,
                        const std::optional<Address>& source = std::nullopt);
  // The next incoming connection. Empty if none is waiting.
  std::optional<Socket> accept() const;

  [[nodiscard]] int fd() const { return fd_.number(); }
  [[nodiscard]] bool is_open() const { return fd_.is_open(); }
  [[nodiscard]] Address own_address() const;
  // The peer's address, for a log.
  [[nodiscard]] std::string peer_text() const;

  // Sends what fits, and returns the number of bytes, which may be zero. Throws PeerClosed if the
  // peer has closed the connection.
  [[nodiscard]] size_t send(std::span<iovec> pieces) const;
  // Receives what has arrived, and returns the number of bytes, which may be zero. Throws
  // PeerClosed at the end of the stream.
  [[nodiscard]] size_t receive(std::span<iovec> pieces) const;
  // Half-closes the connection: the peer sees the end of the stream after the data sent so far.
  void stop_sending() const;
  // Sets whether closing the socket, which the end of the process does too, resets the connection.
  void reset_on_close(bool resets) const;
  // Has the kernel ask the other host for a sign of life after each `interval` without one. The
  // connection ends with an error if data or such a probe stays unanswered for `limit`. With no
  // limit, that takes minutes. A limit does not suit a stream that its reader may leave unread.
  void probe_every(std::chrono::seconds interval, std::chrono::seconds limit = {}) const;
  // Whether the other side has ended its stream in good order, and ours is still open.
  [[nodiscard]] bool is_half_closed() const;
  // Whether the connection is over in both directions, as after a reset.
  [[nodiscard]] bool is_closed() const;
  // How long the other host has not been heard from, if it has left repeated packets unanswered,
  // and else zero. A peer that is merely stopped or busy is not silent, since its kernel answers
  // for it.
  [[nodiscard]] Duration silence() const;
  // Whether the silence has lasted for about 3 s.
  [[nodiscard]] bool is_silent() const;
  // Acknowledges what has arrived now. TCP may otherwise wait tens of milliseconds for a reply to
  // carry the acknowledgement.
  void acknowledge() const;
  // How many of the bytes that send() accepted the kernel has not yet begun to transmit.
  [[nodiscard]] size_t unsent_bytes() const;
  // How many of the bytes that send() accepted the peer's kernel has not yet acknowledged.
  [[nodiscard]] size_t unacknowledged_bytes() const;

 private:
  PrivateFd fd_;
};

// The local address that the routing table picks for reaching `address`. Empty if there is no
// route.
std::optional<Address> own_address_towards(const Address& address);
// The local address from which this host would reach `name`, a host name or an address. Empty if
// there is no route, or only one from a loopback or link-local IPv6 address.
std::optional<Address> own_address_towards(const std::string& name);

// Raises the soft limit on open files. The usual 1,024 is too few for an all_to_all among hundreds
// of ranks.
void allow_many_sockets();

}  // namespace mycoll
