#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/settings.h"
#include "net/bootstrap/store_protocol.h"
#include "net/control/listener.h"
#include "net/control/socket_thread.h"
#include "os/epoll.h"

namespace mycoll {

// A key-value store for StoreClients. It serves while it is a client of a SocketThread.
class StoreServer final : public SocketThread::Client {
 public:
  // Listens on `interfaces`. Throws an Error if none of them allows it.
  StoreServer(const std::vector<Interface>& interfaces, const Log& log);

  [[nodiscard]] const StoreAddress& address() const { return address_; }
  // Sets a key in the space of address(). Thread-safe.
  void set(const std::string& key, std::string value);

  [[nodiscard]] int fd() const override { return epoll_.fd(); }
  bool serve() override;

 private:
  // Returns false once the client is gone.
  bool answer_all(ControlSocket& client);
  void answer(ControlSocket& client, std::string_view message);

  StoreAddress address_;
  Epoll epoll_;
  Listener listener_;
  std::list<ControlSocket> clients_;
  std::mutex mutex_;  // Guards `spaces_`.
  std::map<uint64_t, std::map<std::string, std::string>> spaces_;
};

// The address of a new, empty space in this process's store. The first call starts the server, on
// the interfaces that `settings` allows, and it runs until the process ends. Thread-safe.
StoreAddress open_store(const Settings& settings);

}  // namespace mycoll
