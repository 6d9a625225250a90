#pragma once

#include <pthread.h>

#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace mycoll {

// The clients of a background thread that runs only while it has some. Thread-safe.
template <class Client>
class ClientList {
 public:
  // An immutable list of the clients. Changes replace it, so that serving the clients holds no
  // lock.
  using Snapshot = std::shared_ptr<const std::vector<std::shared_ptr<Client>>>;

  // Adds a client, and starts a thread for `run` unless there is one. `run` must return once
  // current() is null.
  template <class Run>
  void add(std::shared_ptr<Client> client, const char* thread_name, Run run) {
    const std::scoped_lock lock(mutex_);
    change([&](auto& clients) { clients.push_back(std::move(client)); });
    if (is_running_) return;
    std::thread([thread_name, run] {
      pthread_setname_np(pthread_self(), thread_name);
      run();
    }).detach();
    is_running_ = true;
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
