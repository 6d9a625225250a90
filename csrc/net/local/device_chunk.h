#pragma once

#include <memory>

#include "base/portable.h"
#include "os/cuda_api.h"
#include "os/fd.h"

namespace mycoll {

// GPU memory that other processes can map. It comes from the virtual memory API, so unlike with
// legacy IPC it lives as long as anyone maps it: a rank may exit while a slower peer still writes
// to it. Sizes are rounded up to the driver's granule.
class DeviceChunk {
 public:
  // Allocates a chunk on `device` and maps it. The device's context must be current.
  static std::shared_ptr<DeviceChunk> create(int device, size_t bytes);
  // Maps another process's chunk for `device`, whose context must be current. `shared` comes from
  // that chunk's share().
  static std::shared_ptr<DeviceChunk> open(int device, const Fd& shared, size_t bytes);

  explicit DeviceChunk(CUmemGenericAllocationHandle handle) : handle_(handle) {}
  ~DeviceChunk();
  DeviceChunk(const DeviceChunk&) = delete;
  DeviceChunk& operator=(const DeviceChunk&) = delete;

  [[nodiscard]] std::byte* data() const { return bits_as<std::byte*>(address_); }
  [[nodiscard]] size_t bytes() const { return bytes_; }
  // Exports the chunk as a descriptor that another process can pass to open().
  [[nodiscard]] Fd share() const;

 private:
  static std::shared_ptr<DeviceChunk> map(CUmemGenericAllocationHandle handle, int device,
                                          size_t bytes);

  CUmemGenericAllocationHandle handle_;
  size_t bytes_ = 0;
  CUdeviceptr address_ = 0;
  bool is_mapped_ = false;
};

}  // namespace mycoll
