#pragma once

#include <span>
#include <vector>

#include "base/cuda_api.h"
#include "base/settings.h"
#include "engine/health.h"
#include "kernels/launch.h"
#include "net/connector.h"

namespace mycoll {

// The memory that a group's kernels work with: inboxes, counters and the status page. Collectives
// and messages have separate lanes. The device's context must be current for every call.
class CudaLinks {
 public:
  CudaLinks(int device, Neighbours& neighbours, Health& health, const Settings& settings);

  void connect(const std::vector<int>& peers);

  [[nodiscard]] const Connection& operator[](int peer) const { return connector_[peer]; }
  [[nodiscard]] std::span<const PeerMemory> peer_memory() const { return peer_memory_; }

  // A launch's header, but for what depends on the call.
  [[nodiscard]] LaunchHeader collective_header() const;
  [[nodiscard]] LaunchHeader message_header() const;

  // The most blocks that every rank can keep resident at once. Ranks that are connected to all
  // their peers agree on it.
  [[nodiscard]] uint32_t max_blocks() const { return max_blocks_; }

 private:
  void refresh();

  Health& health_;
  Tuning tuning_;
  uint32_t max_blocks_;
  LinkLayout collective_layout_;
  LinkLayout message_layout_;
  std::string label_;
  cuda::Stream stream_;
  cuda::Pinned status_;
  cuda::DeviceBuffer counters_;
  cuda::DeviceBuffer stopped_;
  Connector connector_;
  std::vector<PeerMemory> peer_memory_;
};

}  // namespace mycoll
