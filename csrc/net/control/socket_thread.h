#pragma once

#include <memory>

#include "os/client_list.h"
#include "os/private_fd.h"

namespace mycoll {

// A thread that serves sockets, whatever a rank's other threads are doing. All groups of a process
// share it. It sleeps until a socket is ready.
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

  // The thread that makes and accepts connections and reads control sockets. It moves no tensor
  // data.
  static SocketThread& instance();
  // The thread of all Forwarders.
  static SocketThread& for_forwarding();
  // For `name`, see start_thread().
  explicit SocketThread(const char* name = "mycoll-sockets");

  void add(std::shared_ptr<Client> client);
  // Removes a client. It may be served once more, and is kept alive until then.
  void remove(const Client& client);
  // Makes the thread serve every client now.
  void wake();

 private:
  void run();

  const char* name_;
  PrivateFd bell_;  // An eventfd that wake() writes.
  ClientList<Client> clients_;
};

}  // namespace mycoll
