#pragma once

#include <cstddef>
#include <memory>

#include "os/fd.h"

namespace mycoll {

// Creates a zeroed memfd, which is shared by passing its descriptor. It has no name, so it does not
// count against the size of /dev/shm, and the kernel frees it when its last user exits, however
// that happens.
Fd create_shared_memory(size_t bytes);

// Frees the whole pages within a range of mapped shared memory, which then read as zeroes.
void release_pages(std::byte* data, size_t bytes);

// Owns a shared read-write mapping of a whole memfd.
class Mapping {
 public:
  // Throws unless `memory`, which may come from a peer, has exactly `bytes` bytes.
  Mapping(const Fd& memory, size_t bytes);

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  template <class T>
  [[nodiscard]] T& as() const {
    return *reinterpret_cast<T*>(data());
  }
  // A pointer to data() that keeps the memory mapped.
  [[nodiscard]] std::shared_ptr<void> share() const { return data_; }

 private:
  std::shared_ptr<std::byte> data_;
};

}  // namespace mycoll
