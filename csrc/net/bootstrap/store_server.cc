#include "net/bootstrap/store_server.h"

#include <algorithm>
#include <list>
#include <map>
#include <mutex>

#include "base/per_process.h"
#include "base/text.h"
#include "base/wire_version.h"
#include "net/control/interfaces.h"
#include "net/control/socket_thread.h"
#include "os/epoll.h"

namespace mycoll {
namespace {

// After construction, only the SocketThread changes it.
class StoreServer final : public SocketThread::Client {
 public:
  explicit StoreServer(const NameFilter& filter) {
    address_.version = wire_version();
    address_.secret = {random_word(), random_word()};
    std::string endpoints;
    std::string problem;
    for (const Interface& one : choose_interfaces(list_interfaces(), filter, std::nullopt, false)) {
      try {
        Socket listener = Socket::listen(one.address);
        const std::string endpoint = listener.own_address().text();
        if (endpoints.size() + 1 + endpoint.size() >= address_.endpoints.size()) continue;
        epoll_.watch(listener, Epoll::kOnChange);
        listeners_.push_back(std::move(listener));
        append_item(endpoints, endpoint, ",");
      } catch (const Error& error) {  // As for an IPv6 address that is still tentative.
        problem = concat(one.name, ": ", error.what());
      }
    }
    if (listeners_.empty()) throw Error("cannot listen on " + problem);
    std::ranges::copy(endpoints, address_.endpoints.begin());
  }

  [[nodiscard]] const StoreAddress& address() const { return address_; }
  [[nodiscard]] int fd() const override { return epoll_.fd(); }

  bool serve() override {
    epoll_.refresh();
    const bool has_accepted_all = accept_all();
    std::erase_if(strangers_, [&](HandshakeServer& stranger) { return is_settled(stranger); });
    std::erase_if(clients_, [&](ControlSocket& client) { return !answer_all(client); });
    return !has_accepted_all;
  }

 private:
  // Connections that have not proved the secret yet. Beyond this many, the oldest is dropped.
  static constexpr size_t kMostStrangers = 1024;

  // Returns false if that must be tried again, as when descriptors have run out.
  bool accept_all() try {
    for (const Socket& listener : listeners_) {
      while (std::optional<Socket> socket = listener.accept()) {
        if (strangers_.size() == kMostStrangers) strangers_.pop_front();
        epoll_.watch(*socket, Epoll::kOnChange);
        strangers_.emplace_back(std::move(*socket), store_credentials(address_.secret, true));
      }
    }
    return true;
  } catch (const Error&) {
    return false;
  }

  // Whether the stranger has become a client, or has failed.
  bool is_settled(HandshakeServer& stranger) try {
    if (!epoll_.is_ready(stranger.control().socket()) || !stranger.advance()) return false;
    stranger.send_verdict(true);
    clients_.emplace_back(stranger.control().release(), ControlSocket::kLongMessage);
    return true;
  } catch (const Error&) {
    return true;
  }

  // Returns false once the client is gone.
  bool answer_all(ControlSocket& client) try {
    if (!epoll_.is_ready(client.socket())) return true;
    while (const std::optional<std::string> message = client.receive()) answer(client, *message);
    return true;
  } catch (const Error&) {
    return false;
  }

  void answer(ControlSocket& client, std::string_view message) {
    const auto request = from_bytes<StoreRequest>(message.substr(0, sizeof(StoreRequest)));
    const size_t key_end = message.find('\0', sizeof(request));
    if (key_end == std::string_view::npos) throw Error("a request has no key");
    if (request.kind == StoreRequest::kClear) {
      spaces_.erase(request.space);
      return;
    }
    std::string& value =
        spaces_[request.space]
               [std::string(message.substr(sizeof(request), key_end - sizeof(request)))];
    if (request.kind == StoreRequest::kPeek) {
      for (size_t at = 0; at < value.size(); at += kStorePieceBytes) {
        client.send(std::string_view(value).substr(at, kStorePieceBytes));
      }
      return client.send("");
    }
    if (request.kind == StoreRequest::kSet) value.clear();
    value += message.substr(key_end + 1);
  }

  StoreAddress address_;
  Epoll epoll_;
  std::vector<Socket> listeners_;
  std::list<HandshakeServer> strangers_;
  std::list<ControlSocket> clients_;
  std::map<uint64_t, std::map<std::string, std::string>> spaces_;
};

}  // namespace

StoreAddress open_store(const Settings& settings) {
  struct Own {
    std::mutex mutex;
    std::shared_ptr<StoreServer> server;
  };
  auto& own = per_process<Own>();
  const std::scoped_lock lock(own.mutex);
  if (!own.server) {
    allow_many_sockets();
    auto server = std::make_shared<StoreServer>(settings.network.interfaces);
    SocketThread::instance().add(server);
    own.server = std::move(server);
  }
  StoreAddress address = own.server->address();
  address.space = random_word();
  return address;
}

}  // namespace mycoll
