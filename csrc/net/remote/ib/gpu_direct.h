#pragma once

#include <string_view>

#include "net/remote/ib/queue_pair.h"
#include "os/shared_memory.h"

namespace mycoll {

// The slots for one peer in GPU memory, registered with a NIC for GPUDirect RDMA.
class GpuDirectSlots {
 public:
  // Registers `staging.device`. Throws an Error unless the NIC can write a word there and read it
  // back.
  GpuDirectSlots(const RdmaPort& port, const Staging& staging, const NetworkSettings& settings);

  [[nodiscard]] const Registration& registration() const { return slots_; }
  // How the memory was registered: "dma-buf" or "nvidia-peermem".
  [[nodiscard]] std::string_view method() const { return method_; }

  // Starts an RDMA read of the GPU memory. A PCIe read cannot overtake earlier writes, so once it
  // completes, those have landed. One flush at a time may be under way.
  void start_flush();
  // Whether the flush has completed. True only once for each start_flush().
  bool has_flushed() { return !to_self_.poll().empty(); }

 private:
  struct Words {
    uint64_t written;
    uint64_t read;
  };

  void register_slots(const RdmaPort& port, const Staging& staging, int access);
  [[nodiscard]] QueuePair::Remote test_word() const;

  std::byte* data_;
  Registration slots_;
  std::string_view method_;
  Mapping words_;
  Registration words_registration_;
  QueuePair to_self_;  // Connected to itself, for the test write and for flushes.
};

// The access flag that lets PCIe reorder a NIC's writes to slots, without which some processors and
// virtual machines slow them severalfold. That is safe, since nothing polls a slot: the frame that
// announces its payload goes to strictly ordered memory, and so cannot overtake it.
int ordering_of_slots(const NetworkSettings& settings);

// Registers memory for local writes and for `remote_access`, a mask of ibv_access_flags. Throws an
// Error if that fails.
Registration register_memory(const RdmaPort& port, void* data, size_t bytes, int remote_access);

}  // namespace mycoll
