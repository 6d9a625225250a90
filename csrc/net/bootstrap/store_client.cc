#include "net/bootstrap/store_client.h"

#include <poll.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "base/wire_version.h"
#include "net/control/connect_attempt.h"
#include "net/control/interfaces.h"

namespace mycoll {
namespace {

std::vector<Address> endpoints_of(const StoreAddress& address) {
  require(address.magic == StoreAddress::kMagic,
          "the unique id was not made by mycoll; all ranks must use mycoll, or none");
  if (address.version != wire_version()) {
    throw Fault(concat("the maker of the unique id speaks wire version ", address.version,
                       " and this rank version ", wire_version(),
                       "; install the same mycoll for all ranks"));
  }
  const std::string text(address.endpoints.begin(), std::ranges::find(address.endpoints, '\0'));
  std::vector<Address> endpoints;
  for (const std::string_view one : split(text, ',')) {
    if (const std::optional<Address> parsed = Address::parse(one)) endpoints.push_back(*parsed);
  }
  require(!endpoints.empty(), "the unique id is damaged");
  return endpoints;
}

}  // namespace

StoreClient::StoreClient(const StoreAddress& address, std::function<bool()> is_cancelled)
    : is_cancelled_(std::move(is_cancelled)),
      space_(address.space),
      control_(connect(address), ControlSocket::kLongMessage) {}

Socket StoreClient::connect(const StoreAddress& address) {
  std::vector<Route> routes;
  for (const Address& endpoint : worth_trying(endpoints_of(address), list_interfaces())) {
    routes.push_back({endpoint});
  }
  ConnectAttempt attempt(store_credentials(address.secret, false), {}, routes);
  ConnectAttempt::Outcome outcome{};
  while ((outcome = attempt.advance(epoll_)) == ConnectAttempt::Outcome::kPending) await_event();
  if (outcome != ConnectAttempt::Outcome::kConnected) {
    throw Fault(concat("the maker of the unique id has ended or cannot be reached (",
                       attempt.describe(), ')'));
  }
  host_ = attempt.route().address.ip();
  return attempt.release();
}

void StoreClient::set(const std::string& key, const std::string& value) {
  request(StoreRequest::kSet, key, std::string_view(value).substr(0, kStorePieceBytes));
  if (value.size() > kStorePieceBytes) append(key, value.substr(kStorePieceBytes));
}

void StoreClient::append(const std::string& key, const std::string& value) {
  for (size_t at = 0; at < value.size(); at += kStorePieceBytes) {
    request(StoreRequest::kAppend, key, std::string_view(value).substr(at, kStorePieceBytes));
  }
}

std::string StoreClient::peek(const std::string& key) try {
  request(StoreRequest::kPeek, key);
  std::string value;
  while (true) {
    const std::optional<std::string> piece = control_.receive();
    if (!piece) {
      await_event();
    } else if (piece->empty()) {
      return value;
    } else {
      value += *piece;
    }
  }
} catch (const PeerClosed&) {
  throw Fault(concat("the maker of the unique id, on ", host_, ", ended during start-up"));
}

void StoreClient::clear() { request(StoreRequest::kClear, ""); }

// Returns only when the kernel has all of the request, since others may be waiting for it.
void StoreClient::request(StoreRequest::Kind kind, const std::string& key, std::string_view value) {
  if (is_cancelled_()) throw Fault("start-up was aborted");
  control_.send(concat(to_bytes(StoreRequest{kind, space_}), key, '\0', value));
  while (kind != StoreRequest::kPeek && !control_.has_sent_all()) {
    await_event();
    control_.receive();  // Sends more. No reply is due.
  }
}

void StoreClient::await_event() {
  constexpr int kCheckMilliseconds = 50;
  if (is_cancelled_()) throw Fault("start-up was aborted");
  pollfd readable{epoll_.fd(), POLLIN, 0};
  poll(&readable, 1, kCheckMilliseconds);
  epoll_.refresh();
}

}  // namespace mycoll
