#pragma once

#include <memory>

#include "base/client_list.h"
#include "os/private_fd.h"

namespace mycoll {

// The thread that answers calls from other hosts, whatever a rank is doing. All groups of a process
// share it. It moves no tensor data, and sleeps until a socket has news.
class SocketThread {
 public:
  class Client {
   public:
    virtual ~Client() = default;
    // Readable when there is something to serve.
    [[nodiscard]] virtual int fd() const = 0;
    // Must not block. Returns whether it wants another turn soon, even without news.
    virtual bool serve() = 0;
  };

  static SocketThread& instance();
  SocketThread();

  void add(std::shared_ptr<Client> client);
  void remove(const Client& client);
  // Gives every client a turn.
  void wake();

 private:
  void run();

  PrivateFd bell_;
  ClientList<Client> clients_;
};

}  // namespace mycoll
