#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "os/client_list.h"
#include "os/doorbell.h"

namespace mycoll {

// A thread that moves GPUs' data over the network. All groups of a process share it.
//
// A kernel cannot wake a thread, and a replayed graph runs without our host code. So the thread
// spins for a while after each launch or transfer, and then sleeps for ever longer: a kernel that
// starts after a pause is delayed by a small fraction of that pause.
class ProxyThread {
 public:
  class Client {
   public:
    virtual ~Client() = default;
    // Does the work that is ready, without blocking, and returns whether there was any. `may_sleep`
    // says that the thread may sleep before the next poll.
    virtual bool poll(bool may_sleep) = 0;
  };

  // The process's proxy thread number `index`, below kMaxStripes. There are several because one
  // core cannot fill a fast network by TCP.
  static ProxyThread& number(int index);
  // Calls wake() on every proxy thread. To be called with each launch that may use the network.
  static void wake_all();

  // Starts to poll `client`. The thread runs only while it has clients.
  void add(std::shared_ptr<Client> client);
  // Stops polling `client`, which may still be polled once more.
  void remove(const Client& client);
  // Ends the thread's sleep, and makes it spin for a while.
  void wake();
  // Pins the thread to those of `cores` that the process may use, if there are any.
  void pin_to(std::vector<int> cores);

 private:
  void run();

  ClientList<Client> clients_;
  Doorbell bell_;
  std::atomic<bool> was_woken_ = false;
  std::mutex pinning_;  // Guards `cores_`.
  std::vector<int> cores_;
  std::atomic<bool> must_pin_ = false;
};

}  // namespace mycoll
