#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>

namespace mycoll {

// An IPv4 or IPv6 address and a port.
class Address {
 public:
  // Empty for other families.
  static std::optional<Address> from(const sockaddr* address);
  // Reads what text() writes: "192.0.2.1:80" or "[2001:db8::1]:80".
  static std::optional<Address> parse(std::string_view text);

  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string ip() const;
  [[nodiscard]] bool is_v6() const { return storage_.sin6_family == AF_INET6; }
  [[nodiscard]] bool is_loopback() const;
  // Such IPv6 addresses are of no use without the name of the caller's own interface.
  [[nodiscard]] bool needs_scope() const;

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const {
    return is_v6() ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  }

 private:
  Address() = default;

  [[nodiscard]] sockaddr_in v4() const;

  sockaddr_in6 storage_{};  // The larger of the two.
};

}  // namespace mycoll
