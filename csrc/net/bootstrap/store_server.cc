#include "net/bootstrap/store_server.h"

#include <algorithm>
#include <utility>

#include "base/per_process.h"
#include "base/text.h"
#include "base/wire_version.h"

namespace mycoll {
namespace {

// More than a rank's listener allows, since all ranks of a group connect to a store at once.
constexpr size_t kMostUnauthenticatedClients = 1024;

}  // namespace

StoreServer::StoreServer(const std::vector<Interface>& interfaces, const Log& log)
    : address_{.version = wire_version(), .secret = {random_word(), random_word()}},
      listener_(store_credentials(address_.secret, true), interfaces, epoll_,
                {"this process's store", kMostUnauthenticatedClients, log}) {
  std::string endpoints;
  for (const Interface& one : listener_.interfaces()) {
    const std::string endpoint = one.address.text();
    if (endpoints.size() + 1 + endpoint.size() < address_.endpoints.size())
      append_item(endpoints, endpoint, ",");
  }
  std::ranges::copy(endpoints, address_.endpoints.begin());
}

void StoreServer::set(const std::string& key, std::string value) {
  const std::scoped_lock lock(mutex_);
  spaces_[address_.space][key] = std::move(value);
}

bool StoreServer::serve() {
  epoll_.refresh();
  for (Listener::Accepted& accepted : listener_.serve()) {
    accepted.server.send_verdict(true);
    clients_.emplace_back(accepted.server.control().release(), ControlSocket::kLongMessage);
  }
  std::erase_if(clients_, [&](ControlSocket& client) { return !answer_all(client); });
  return listener_.is_busy();
}

bool StoreServer::answer_all(ControlSocket& client) try {
  if (!epoll_.is_ready(client.socket())) return true;
  while (const std::optional<std::string> message = client.receive()) answer(client, *message);
  return true;
} catch (const Error&) {
  return false;
}

void StoreServer::answer(ControlSocket& client, std::string_view message) {
  const auto request = from_bytes<StoreRequest>(message.substr(0, sizeof(StoreRequest)));
  const size_t key_end = message.find('\0', sizeof(request));
  if (key_end == std::string_view::npos) throw Error("a request has no key");
  const std::scoped_lock lock(mutex_);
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

StoreAddress open_store(const Settings& settings) {
  struct Own {
    std::mutex mutex;
    std::shared_ptr<StoreServer> server;
  };
  auto& own = per_process<Own>();
  const std::scoped_lock lock(own.mutex);
  if (!own.server) {
    allow_many_sockets();
    auto server = std::make_shared<StoreServer>(
        choose_interfaces(list_interfaces(), settings.network.interfaces, std::nullopt, false),
        settings.log);
    SocketThread::instance().add(server);
    own.server = std::move(server);
  }
  StoreAddress address = own.server->address();
  address.space = random_word();
  return address;
}

}  // namespace mycoll
