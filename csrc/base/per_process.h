#pragma once

#include <unistd.h>

#include <atomic>

namespace mycoll {

// The process's one T, for objects that own threads. It is never destroyed, so that exiting does
// not race with them, and a forked child, which inherits none of them, gets a new one.
template <class T>
T& per_process() {
  struct Owned {
    pid_t owner = getpid();
    T object;
  };
  static std::atomic<Owned*> current = nullptr;
  Owned* found = current;
  if (found != nullptr && found->owner == getpid()) return found->object;
  auto* made = new Owned;
  if (current.compare_exchange_strong(found, made)) return made->object;
  delete made;
  return found->object;
}

}  // namespace mycoll
