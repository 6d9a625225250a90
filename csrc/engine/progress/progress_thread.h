#pragma once

#include <memory>

#include "os/client_list.h"
#include "os/doorbell.h"
#include "os/shared_memory.h"

namespace mycoll {

// What a client's poll found, in rising order of urgency: nothing to do (kIdle), waiting for a peer
// that will ring the doorbell (kWaiting), waiting for the network, which rings none (kPolling), or
// progress (kMoving).
enum class Activity : uint8_t { kIdle, kWaiting, kPolling, kMoving };

// The thread that drives a process's CPU calls in the background, and does its groups' periodic
// housekeeping. It runs only while it has clients.
class ProgressThread {
 public:
  class Client {
   public:
    virtual ~Client() = default;
    // Does a bounded amount of work without blocking.
    virtual Activity poll() = 0;
    // Called about every kCheckInterval.
    virtual void tick() = 0;
  };

  static ProgressThread& instance();
  ProgressThread();

  // The shared memory that holds doorbell(), for peers on this host to map.
  [[nodiscard]] const Fd& doorbell_memory() const { return doorbell_memory_; }
  // The doorbell on which all of the process's threads sleep during CPU calls. Peers ring it when
  // they have written to any of the process's links.
  [[nodiscard]] Doorbell& doorbell() const { return doorbell_.as<Doorbell>(); }

  void add(std::shared_ptr<Client> client);
  // Removes a client, which may still be polled once more after this returns.
  void remove(const Client& client);

  // Wakes the thread. To be called after giving a client something to do.
  void wake();

 private:
  void run();

  // The thread sleeps on this while it has no work, so that peers who ring `doorbell_` do not wake
  // it.
  Doorbell idle_bell_;
  Fd doorbell_memory_;
  Mapping doorbell_;
  ClientList<Client> clients_;
};

}  // namespace mycoll
