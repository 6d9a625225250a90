#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "os/doorbell.h"

namespace mycoll {

// The thread that checks the health of all of a process's groups. It moves no data, runs none of
// the program's code and makes no CUDA call, so a rank replies to its peers whatever else it is
// stuck in.
class Watchdog {
 public:
  class Client {
   public:
    virtual ~Client() = default;
    // Called every 50 ms. Must not block, or call add() or remove(). Returns whether to be called
    // again after only 10 ms.
    virtual bool check() = 0;
  };

  static Watchdog& instance();

  void add(Client& client);
  // Removes a client. Waits for running checks, so the client is never called after this returns.
  void remove(Client& client);
  // Makes the thread check every client now.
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
