#include "os/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>

#include "base/error.h"
#include "base/text.h"

namespace mycoll {

std::optional<Address> Address::from(const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) {
    return std::nullopt;
  }
  Address made;
  std::memcpy(&made.storage_, address,
              address->sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in));
  return made;
}

std::optional<Address> Address::parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const std::optional<uint16_t> port = parse_number<uint16_t>(text.substr(colon + 1));
  const std::string ip(text.substr(0, colon));
  if (!port) return std::nullopt;

  if (ip.starts_with('[') && ip.ends_with(']')) {
    Address made;
    made.storage_.sin6_family = AF_INET6;
    made.storage_.sin6_port = htons(*port);
    const std::string bare = ip.substr(1, ip.size() - 2);
    if (inet_pton(AF_INET6, bare.c_str(), &made.storage_.sin6_addr) != 1) return std::nullopt;
    return made;
  }
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(*port);
  if (inet_pton(AF_INET, ip.c_str(), &address.sin_addr) != 1) return std::nullopt;
  Address made;
  std::memcpy(&made.storage_, &address, sizeof(address));
  return made;
}

std::string Address::text() const {
  return is_v6() ? concat('[', ip(), "]:", ntohs(storage_.sin6_port))
                 : concat(ip(), ':', ntohs(v4().sin_port));
}

std::string Address::ip() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const in_addr short_form = v4().sin_addr;
  if (is_v6()) {
    inet_ntop(AF_INET6, &storage_.sin6_addr, text.data(), text.size());
  } else {
    inet_ntop(AF_INET, &short_form, text.data(), text.size());
  }
  return text.data();
}

bool Address::is_loopback() const {
  if (is_v6()) return IN6_IS_ADDR_LOOPBACK(&storage_.sin6_addr);
  return ntohl(v4().sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool Address::needs_scope() const { return is_v6() && IN6_IS_ADDR_LINKLOCAL(&storage_.sin6_addr); }

std::span<const uint8_t> Address::ip_bytes() const {
  if (is_v6()) return storage_.sin6_addr.s6_addr;
  return {reinterpret_cast<const uint8_t*>(&storage_) + offsetof(sockaddr_in, sin_addr),
          sizeof(in_addr)};
}

int Address::common_prefix_with(const Address& other) const {
  if (is_v6() != other.is_v6()) return 0;
  const std::span<const uint8_t> bytes = ip_bytes();
  const auto [ours, theirs] = std::ranges::mismatch(bytes, other.ip_bytes());
  return 8 * static_cast<int>(ours - bytes.begin()) +
         (ours == bytes.end() ? 0 : std::countl_zero(static_cast<uint8_t>(*ours ^ *theirs)));
}

Address Address::without_port() const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  Address copy = *this;
  copy.storage_.sin6_port = 0;
  return copy;
}

sockaddr_in Address::v4() const {
  sockaddr_in address{};
  std::memcpy(&address, &storage_, sizeof(address));
  return address;
}

}  // namespace mycoll
