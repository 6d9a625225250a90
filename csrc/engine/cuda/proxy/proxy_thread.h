#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "base/client_list.h"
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
    // Returns whether anything happened. `is_rare` says that the next poll will not follow at once.
    virtual bool poll(bool is_rare) = 0;
  };

  // One core cannot fill a fast network by TCP, so there are as many as there can be stripes.
  static ProxyThread& number(int index);
  // To be called with each launch.
  static void wake_all();

  void add(std::shared_ptr<Client> client);
  void remove(const Client& client);
  void wake();
  // From now on the thread runs on these cores, as far as the process may use them.
  void move_to(std::vector<int> cores);

 private:
  void run();

  ClientList<Client> clients_;
  Doorbell bell_;
  std::atomic<bool> was_woken_ = false;
  std::mutex moving_;
  std::vector<int> cores_;
  std::atomic<bool> must_move_ = false;
};

}  // namespace mycoll
