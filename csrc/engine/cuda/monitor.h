#pragma once

#include <memory>

#include "os/client_list.h"

namespace mycoll {

// The thread that asks CUDA about the calls and the devices of all of a process's groups. It is a
// thread of its own because the driver can block any caller, as it does while another thread frees
// memory. It runs only while it has clients.
class CudaMonitor {
 public:
  class Client {
   public:
    virtual ~Client() = default;
    // Called about every kCheckInterval.
    virtual void check_cuda() = 0;
  };

  static CudaMonitor& instance();

  void add(std::shared_ptr<Client> client);
  // Removes a client, which may still be called once more after this returns.
  void remove(const Client& client) { clients_.remove(client); }

 private:
  void run();

  ClientList<Client> clients_;
};

}  // namespace mycoll
