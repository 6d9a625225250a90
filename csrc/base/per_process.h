#pragma once

#include <unistd.h>

#include <atomic>

namespace mycoll {

// Returns the process's one T, for singletons that own threads. It is never destroyed, so that exit
// does not race with those threads. A forked child, which inherits no threads, gets a new T.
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
