#include "os/private_fd.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>

#include <mutex>
#include <set>

#include "base/error.h"

namespace mycoll {
namespace {

class Registry {
 public:
  static Registry& instance() {
    static auto* registry = new Registry;  // Descriptors may outlive static objects.
    return *registry;
  }

  void add(int number) {
    const std::scoped_lock lock(mutex_);
    numbers_.insert(number);
  }
  void close(Fd& fd) {
    const std::scoped_lock lock(mutex_);
    numbers_.erase(fd.number());
    fd = Fd();
  }

 private:
  Registry() {
    pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                   [] { instance().disown_in_child(); });
  }

  // Replaces each descriptor with an unbound socket. Closing them would free their numbers for
  // reuse, although their PrivateFd objects in the child will still close those numbers.
  void disown_in_child() {
    const Fd unbound(socket(AF_UNIX, SOCK_DGRAM, 0));
    for (const int number : numbers_) dup3(unbound.number(), number, O_CLOEXEC);
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::set<int> numbers_;
};

}  // namespace

PrivateFd::PrivateFd(int number, std::string_view call) : fd_(number) {
  if (number < 0 && errno == EMFILE) {
    throw Error(concat(call, " failed: too many open files; raise `ulimit -n`"));
  }
  if (number < 0) throw_errno(call);
  Registry::instance().add(number);
}

PrivateFd::~PrivateFd() {
  if (is_open()) Registry::instance().close(fd_);
}

}  // namespace mycoll
