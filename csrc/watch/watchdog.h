#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "os/doorbell.h"

namespace mycoll {

// The thread that looks after a process's groups. It moves no data, runs none of the program's
// code and makes no CUDA call, so a rank answers its peers whatever else it is stuck in.
class Watchdog {
 public:
  class Client {
   public:
    virtual ~Client() = default;
    // Called 20 times a second. Must not block. Returns whether it wants the next turn sooner.
    virtual bool check() = 0;
  };

  static Watchdog& instance();

  void add(Client& client);
  // The client gets no turn after this.
  void remove(Client& client);
  // Gives every client a turn now.
  void wake();

 private:
  void run();

  std::mutex mutex_;
  std::vector<Client*> clients_;
  bool is_running_ = false;
  std::atomic<bool> was_woken_ = false;
  Doorbell bell_;
};

}  // namespace mycoll
