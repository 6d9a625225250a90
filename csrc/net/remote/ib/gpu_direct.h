#pragma once

#include <string_view>

#include "net/remote/ib/queue_pair.h"
#include "os/shared_memory.h"

namespace mycoll {

// GPUDirect RDMA: a peer's slots in GPU memory, registered with a network card.
class GpuDirectSlots {
 public:
  // Throws an Error unless the card really can write that memory and read it back.
  GpuDirectSlots(const RdmaPort& port, const Staging& staging, const NetworkSettings& settings);

  [[nodiscard]] const Registration& registration() const { return slots_; }
  [[nodiscard]] std::string_view method() const { return method_; }

  // A read over PCIe cannot overtake earlier writes, so once one is back, they have landed. One
  // flush at a time may be under way.
  void start_flush();
  bool has_flushed() { return !to_self_.poll().empty(); }

 private:
  struct Words {
    uint64_t written;
    uint64_t read;
  };

  void register_slots(const RdmaPort& port, const Staging& staging);
  [[nodiscard]] QueuePair::Remote test_word() const;

  std::byte* data_;
  Registration slots_;
  std::string_view method_;
  Mapping words_;
  Registration words_registration_;
  QueuePair to_self_;
};

// The card may write it, and so may a peer that knows its key.
Registration register_memory(const RdmaPort& port, void* data, size_t bytes, int remote_access);

}  // namespace mycoll
