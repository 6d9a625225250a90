#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/portable.h"
#include "os/cuda_api.h"
#include "os/fd.h"

namespace mycoll {

// GPU memory that other processes can map. It comes from the virtual memory API, so unlike with
// legacy IPC it lives as long as anyone maps it: a rank may exit while a slower peer still writes
// to it. Sizes are rounded up to the driver's granule.
class DeviceChunk {
 public:
  enum class Kind : uint8_t {
    kShareable,
    kPrivate,  // Cannot be shared, and so works also where the driver exports no memory.
    kPeers,    // Another process's.
  };

  // Allocates a chunk on `device` and maps it. The device's context must be current.
  static std::shared_ptr<DeviceChunk> create(int device, size_t bytes,
                                             Kind kind = Kind::kShareable);
  // Maps another process's chunk for `device`, whose context must be current. `shared` comes from
  // that chunk's share().
  static std::shared_ptr<DeviceChunk> open(int device, const Fd& shared, size_t bytes);

  // Reserves the chunk's addresses, with no memory behind them yet.
  DeviceChunk(int device, size_t bytes, Kind kind);
  ~DeviceChunk();
  DeviceChunk(const DeviceChunk&) = delete;
  DeviceChunk& operator=(const DeviceChunk&) = delete;

  [[nodiscard]] std::byte* data() const { return bits_as<std::byte*>(address_); }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] size_t bytes() const { return bytes_; }
  [[nodiscard]] bool is_own() const { return kind_ != Kind::kPeers; }
  // Exports the chunk as a descriptor that another process can pass to open() or reopen().
  [[nodiscard]] Fd share() const;

  // Copies the contents to host memory on `stream`, for reallocate(). Does nothing while unmapped.
  void save(cudaStream_t stream);
  // Drops the memory but keeps the addresses, so that captured graphs work again once it is back.
  void unmap();
  // Maps new memory, with the saved contents if there are any. Does nothing while mapped.
  void reallocate(cudaStream_t stream);
  // Maps another process's memory in place of the present.
  void reopen(const Fd& shared);

 private:
  [[nodiscard]] CUmemAllocationProp properties() const;
  void map(CUmemGenericAllocationHandle handle);

  int device_;
  Kind kind_;
  size_t bytes_ = 0;
  CUdeviceptr address_ = 0;
  std::optional<CUmemGenericAllocationHandle> handle_;  // Empty while unmapped.
  std::vector<std::byte> saved_;
};

}  // namespace mycoll
