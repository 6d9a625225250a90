#pragma once

#include <memory>

#include "os/client_list.h"
#include "os/private_fd.h"

namespace mycoll {

// The thread that makes and accepts TCP connections and reads control sockets, whatever a rank's
// other threads are doing. All groups of a process share it. It moves no tensor data, and sleeps
// until a socket is ready.
class SocketThread {
 public:
  class Client {
   public:
    virtual ~Client() = default;
    // A descriptor that is readable when serve() has work to do.
    [[nodiscard]] virtual int fd() const = 0;
    // Does the pending work, without blocking. Returns whether to be called again soon, even if
    // fd() does not become readable.
    virtual bool serve() = 0;
  };

  static SocketThread& instance();
  SocketThread();

  void add(std::shared_ptr<Client> client);
  // Removes a client. It may be served once more, and is kept alive until then.
  void remove(const Client& client);
  // Makes the thread serve every client now.
  void wake();

 private:
  void run();

  PrivateFd bell_;  // An eventfd that wake() writes.
  ClientList<Client> clients_;
};

}  // namespace mycoll
