#include "net/control/listener.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace mycoll {

Listener::Listener(const Credentials& credentials, const std::vector<Interface>& interfaces,
                   const Epoll& epoll, Options options)
    : credentials_(credentials), epoll_(epoll), options_(std::move(options)) {
  std::string failures;
  for (Interface interface : interfaces) {
    try {
      Socket socket = Socket::listen(interface.address);
      epoll.watch(socket, Epoll::kOnChange);
      interface.address = socket.own_address();
      options_.log.info(options_.owner, " listens on ", interface.name, ", ",
                        interface.address.text());
      sockets_.push_back(std::move(socket));
      interfaces_.push_back(interface);
    } catch (const Error& error) {  // As for an IPv6 address that is still tentative.
      append_item(failures, concat(interface.name, ": ", error.what()), "; ");
    }
  }
  if (sockets_.empty()) throw Error(concat("cannot listen on any interface (", failures, ')'));
}

std::vector<Listener::Accepted> Listener::serve() {
  std::vector<Accepted> accepted;
  const Clock::time_point now = Clock::now();
  handshaking_.remove_if([&](Incoming& incoming) {
    const bool is_ready = epoll_.is_ready(incoming.server.control().socket());
    return (is_ready && advance(incoming, accepted)) || now > incoming.deadline;
  });
  const bool lacked_descriptors = std::exchange(lacks_descriptors_, false);
  for (const Socket& socket : sockets_) {
    if (lacked_descriptors || epoll_.is_ready(socket)) accept_all(socket, accepted);
  }
  return accepted;
}

void Listener::accept_all(const Socket& socket, std::vector<Accepted>& accepted) try {
  const auto is_silent = [](const Incoming& one) { return !one.server.has_valid_hello(); };
  while (std::optional<Socket> client = socket.accept()) {
    epoll_.watch(*client, Epoll::kOnChange);
    std::string origin = client->peer_text();
    Incoming incoming{HandshakeServer(std::move(*client), credentials_), std::move(origin),
                      Clock::now() + kHandshakeTimeout};
    if (!advance(incoming, accepted)) handshaking_.push_back(std::move(incoming));
    if (std::cmp_greater(std::ranges::count_if(handshaking_, is_silent),
                         options_.max_unauthenticated)) {
      handshaking_.erase(std::ranges::find_if(handshaking_, is_silent));
    }
  }
} catch (const Error& error) {
  options_.log.warn(error.what(), options_.owner, " cannot accept a connection");
  lacks_descriptors_ = true;
}

bool Listener::advance(Incoming& incoming, std::vector<Accepted>& accepted) const try {
  const std::optional<ConnectionId> id = incoming.server.advance();
  if (id) accepted.push_back({*id, std::move(incoming.server)});
  return id.has_value();
} catch (const Error& error) {
  if (!incoming.server.has_valid_hello()) {
    options_.log.info(options_.owner, " dropped a connection from ", incoming.origin, ": ",
                      error.what());
  }
  return true;
}

}  // namespace mycoll
