#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "net/doorbell.h"
#include "net/shared_memory.h"

namespace mycoll {

// In rising order of urgency.
enum class Activity : uint8_t { kIdle, kWaiting, kMoving };

// The one background thread of a process, shared by all its groups. It runs while it has clients.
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
  using Clients = std::vector<std::shared_ptr<Client>>;

  void run();
  // Null, once and for all for this thread, when no client is left.
  std::shared_ptr<const Clients> current_clients();

  Doorbell idle_bell_;  // Apart from doorbell_, so that peers do not wake a thread with no work.
  Fd doorbell_memory_;
  Mapping doorbell_;
  std::mutex mutex_;
  std::shared_ptr<const Clients> clients_;  // Replaced, never changed: polling holds no lock.
  bool is_running_ = false;
};

}  // namespace mycoll
