#include "net/control/socket_thread.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <utility>
#include <vector>

#include "base/per_process.h"

namespace mycoll {

SocketThread& SocketThread::instance() { return per_process<SocketThread>(); }

SocketThread& SocketThread::for_forwarding() {
  struct Forwarding {
    SocketThread thread{"mycoll-forward"};
  };
  return per_process<Forwarding>().thread;
}

SocketThread::SocketThread(const char* name)
    : name_(name), bell_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), "eventfd") {}

void SocketThread::add(std::shared_ptr<Client> client) {
  clients_.add(std::move(client), name_, [this] { run(); });
  wake();
}

void SocketThread::remove(const Client& client) {
  clients_.remove(client);
  wake();
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the bell.
void SocketThread::wake() { eventfd_write(bell_.number(), 1); }

void SocketThread::run() {
  constexpr int kSoonMs = 50;
  while (const auto clients = clients_.current()) {
    std::vector<pollfd> watched{{bell_.number(), POLLIN, 0}};
    bool is_busy = false;
    for (const auto& client : *clients) {
      is_busy |= client->serve();
      watched.push_back({client->fd(), POLLIN, 0});
    }
    poll(watched.data(), watched.size(), is_busy ? kSoonMs : -1);
    eventfd_t rings = 0;
    eventfd_read(bell_.number(), &rings);
  }
}

}  // namespace mycoll
