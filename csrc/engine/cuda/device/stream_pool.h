#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "os/cuda_api.h"

namespace mycoll {

// The private streams of a process's async calls on one device. A stream passes to a new user only
// once it is idle, so no call queues behind an unrelated one that waits for its peer. Streams are
// never destroyed, since a framework's allocator may remember them. Thread-safe. The device's
// context must be current.
class StreamPool {
 public:
  // Notes that a group may have `users` at once, or with a negative number, that it is gone.
  void expect(int users);
  // Makes the streams for the expected users in advance. Making one can wait for every kernel on
  // the device, so none of ours may be running.
  void fill();
  [[nodiscard]] bool is_full() const;

  // The stream that `user` had last, unless another has taken it since. None can while the result,
  // or a copy of it, is kept.
  cuda::Stream lease(const void* user);

 private:
  struct Entry {
    cuda::Stream stream;
    const void* user = nullptr;
  };
  using Entries = std::list<Entry>;

  [[nodiscard]] bool lacks_streams() const;
  Entries::iterator find_free();
  Entries::iterator add();

  mutable std::mutex mutex_;
  int expected_ = 0;
  Entries entries_;  // The least recently leased first.
};

}  // namespace mycoll
