#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "os/thread.h"

namespace mycoll {

// The clients of a background thread that runs only while it has some. Thread-safe.
template <class Client>
class ClientList {
 public:
  // An immutable list of the clients. Changes replace it, so that serving the clients holds no
  // lock.
  using Snapshot = std::shared_ptr<const std::vector<std::shared_ptr<Client>>>;

  // Adds a client, and starts a thread for `run` unless there is one. `run` must return once
  // current() is null. If the thread cannot start, throws an Error and adds nothing.
  template <class Run>
  void add(std::shared_ptr<Client> client, const char* thread_name, Run run) {
    const std::scoped_lock lock(mutex_);
    if (!is_running_) start_thread(thread_name, std::move(run));
    is_running_ = true;
    change([&](auto& clients) { clients.push_back(std::move(client)); });
  }

  // Removes a client. It may be served once more, from a snapshot taken earlier.
  void remove(const Client& client) {
    const std::scoped_lock lock(mutex_);
    change([&](auto& clients) {
      std::erase_if(clients, [&](const auto& other) { return other.get() == &client; });
    });
  }

  // The present clients, for the background thread only. Null if there are none: the thread must
  // then end, and the next add() starts a new one.
  Snapshot current() {
    const std::scoped_lock lock(mutex_);
    is_running_ = !clients_->empty();
    return is_running_ ? clients_ : nullptr;
  }

 private:
  using Clients = std::vector<std::shared_ptr<Client>>;

  template <class Edit>
  void change(const Edit& edit) {
    auto clients = std::make_shared<Clients>(*clients_);
    edit(*clients);
    clients_ = std::move(clients);
  }

  std::mutex mutex_;
  Snapshot clients_ = std::make_shared<Clients>();
  bool is_running_ = false;
};

}  // namespace mycoll
