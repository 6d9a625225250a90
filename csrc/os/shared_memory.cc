#include "os/shared_memory.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "base/error.h"

namespace mycoll {
namespace {

std::byte* map(const Fd& memory, size_t bytes) {
  struct stat status{};
  if (fstat(memory.number(), &status) != 0) throw_errno("fstat");
  if (std::cmp_not_equal(status.st_size, bytes)) {
    throw Error(concat("shared memory has ", status.st_size, " bytes instead of ", bytes));
  }
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory.number(), 0);
  if (data == MAP_FAILED) throw_errno("mmap");
  return static_cast<std::byte*>(data);
}

}  // namespace

Fd create_shared_memory(size_t bytes) {
  Fd memory(memfd_create("mycoll", MFD_CLOEXEC));
  if (!memory.is_open()) throw_errno("memfd_create");
  if (ftruncate(memory.number(), static_cast<off_t>(bytes)) != 0) throw_errno("ftruncate");
  return memory;
}

void release_pages(std::byte* data, size_t bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  void* first = data;
  if (std::align(page, page, first, bytes) != nullptr) {
    madvise(first, bytes / page * page, MADV_REMOVE);  // If it fails, the memory is merely kept.
  }
}

Mapping::Mapping(const Fd& memory, size_t bytes)
    : data_(map(memory, bytes), [bytes](std::byte* data) { munmap(data, bytes); }) {}

}  // namespace mycoll
