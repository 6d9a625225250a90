#pragma once

#include <memory>

#include "base/client_list.h"
#include "os/doorbell.h"
#include "os/shared_memory.h"

namespace mycoll {

// In rising order of urgency. One who is polling waits for news that rings no doorbell.
enum class Activity : uint8_t { kIdle, kWaiting, kPolling, kMoving };

// The thread that drives a process's CPU calls in the background, and looks after its groups.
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

  // Peers ring this when they have written to any of the process's links.
  [[nodiscard]] const Fd& doorbell_memory() const { return doorbell_memory_; }
  [[nodiscard]] Doorbell& doorbell() const { return doorbell_.as<Doorbell>(); }

  void add(std::shared_ptr<Client> client);
  // The client may be polled once more after this.
  void remove(const Client& client);

  // To be called after giving a client something to do.
  void wake();

 private:
  void run();

  Doorbell idle_bell_;  // Apart from doorbell_, so that peers do not wake a thread with no work.
  Fd doorbell_memory_;
  Mapping doorbell_;
  ClientList<Client> clients_;
};

}  // namespace mycoll
