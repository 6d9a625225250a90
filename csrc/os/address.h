#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace mycoll {

// An IPv4 or IPv6 address and a port.
class Address {
 public:
  // Copies a socket address. Empty if it is null, or neither IPv4 nor IPv6.
  static std::optional<Address> from(const sockaddr* address);
  // Parses what text() writes: "192.0.2.1:80" or "[2001:db8::1]:80". Empty if it is malformed.
  static std::optional<Address> parse(std::string_view text);

  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string ip() const;
  [[nodiscard]] bool is_v6() const { return storage_.sin6_family == AF_INET6; }
  [[nodiscard]] bool is_loopback() const;
  // Whether this is a link-local IPv6 address. A peer cannot connect to one without naming its own
  // interface as the scope.
  [[nodiscard]] bool needs_scope() const;
  // The IP address in network order: 4 bytes or 16.
  [[nodiscard]] std::span<const uint8_t> ip_bytes() const;
  // How many leading bits the two IP addresses share. Zero if only one of them is IPv6.
  [[nodiscard]] int common_prefix_with(const Address& other) const;
  // The same IP address with port 0, for which the kernel picks a port.
  [[nodiscard]] Address without_port() const;

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const {
    return is_v6() ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  }

 private:
  Address() = default;

  [[nodiscard]] sockaddr_in v4() const;

  sockaddr_in6 storage_{};  // Also holds a sockaddr_in, which is smaller.
};

}  // namespace mycoll
