#include "net/bootstrap/store_server.h"

#include <algorithm>
#include <list>
#include <map>
#include <mutex>

#include "base/per_process.h"
#include "base/text.h"
#include "base/wire_version.h"
#include "net/control/listener.h"
#include "net/control/socket_thread.h"
#include "os/epoll.h"

namespace mycoll {
namespace {

// After construction, only the SocketThread changes it.
class StoreServer final : public SocketThread::Client {
 public:
  explicit StoreServer(const Settings& settings)
      : address_{.version = wire_version(), .secret = {random_word(), random_word()}},
        listener_(
            store_credentials(address_.secret, true),
            choose_interfaces(list_interfaces(), settings.network.interfaces, std::nullopt, false),
            epoll_, {"this process's store", kMaxUnauthenticated, settings.log}) {
    std::string endpoints;
    for (const Interface& one : listener_.interfaces()) {
      const std::string endpoint = one.address.text();
      if (endpoints.size() + 1 + endpoint.size() < address_.endpoints.size())
        append_item(endpoints, endpoint, ",");
    }
    std::ranges::copy(endpoints, address_.endpoints.begin());
  }

  [[nodiscard]] const StoreAddress& address() const { return address_; }
  [[nodiscard]] int fd() const override { return epoll_.fd(); }

  bool serve() override {
    epoll_.refresh();
    for (Listener::Accepted& accepted : listener_.serve()) {
      accepted.server.send_verdict(true);
      clients_.emplace_back(accepted.server.control().release(), ControlSocket::kLongMessage);
    }
    std::erase_if(clients_, [&](ControlSocket& client) { return !answer_all(client); });
    return listener_.is_busy();
  }

 private:
  // More than a rank's listener allows, since all ranks of a group connect here at once.
  static constexpr size_t kMaxUnauthenticated = 1024;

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
  Listener listener_;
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
    auto server = std::make_shared<StoreServer>(settings);
    SocketThread::instance().add(server);
    own.server = std::move(server);
  }
  StoreAddress address = own.server->address();
  address.space = random_word();
  return address;
}

}  // namespace mycoll
