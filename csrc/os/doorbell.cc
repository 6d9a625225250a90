#include "os/doorbell.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace mycoll {

// std::atomic::wait has no timeout and does not reach other processes, hence the raw futex.

void Doorbell::wake_all() {
  ++rings_;
  syscall(SYS_futex, &rings_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Doorbell::sleep(uint32_t rings, Duration limit) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(limit);
  const timespec timeout{seconds.count(), (limit - seconds).count()};
  syscall(SYS_futex, &rings_, FUTEX_WAIT, rings, &timeout, nullptr, 0);
}

}  // namespace mycoll
