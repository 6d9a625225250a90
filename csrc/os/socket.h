#pragma once

#include <sys/uio.h>

#include <optional>
#include <span>
#include <utility>

#include "base/error.h"
#include "os/address.h"
#include "os/private_fd.h"

namespace mycoll {

// The other side has closed the connection, or its process has ended.
class PeerClosed : public Error {
 public:
  using Error::Error;
};

// A TCP socket. No call blocks, and each throws an Error that says what went wrong.
class Socket {
 public:
  Socket() = default;
  explicit Socket(PrivateFd fd) : fd_(std::move(fd)) {}

  // On a free port, if `address` has port 0.
  static Socket listen(const Address& address);
  // If the connection fails later, send() throws.
  static Socket dial(const Address& address);
  std::optional<Socket> accept() const;

  [[nodiscard]] int fd() const { return fd_.number(); }
  [[nodiscard]] bool is_open() const { return fd_.is_open(); }
  [[nodiscard]] Address own_address() const;
  // The peer's address, for a log.
  [[nodiscard]] std::string peer_text() const;

  // Both return the number of bytes moved, which may be zero. The end of the stream is an Error.
  [[nodiscard]] size_t send(std::span<iovec> pieces) const;
  [[nodiscard]] size_t receive(std::span<iovec> pieces) const;
  void stop_sending() const;
  // Of what send() took, how much the kernel has not yet begun to transmit.
  [[nodiscard]] size_t unsent_bytes() const;

 private:
  PrivateFd fd_;
};

// The address from which this host would reach `name`, which is a host's name or address.
std::optional<Address> own_address_towards(const std::string& name);

// The usual soft limit of 1,024 is too few for an all_to_all among hundreds of ranks.
void allow_many_sockets();

}  // namespace mycoll
