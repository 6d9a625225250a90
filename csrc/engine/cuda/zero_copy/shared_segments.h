#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/layout/launch.h"
#include "engine/call.h"
#include "net/local/device_chunk.h"
#include "net/local/local_peers.h"

namespace mycoll {

// The segments of the allocator that the ranks of a group on one host have shown each other.
//
// A rank announces a segment when a call first uses it, and again when it has been freed. Nobody
// waits for that: peers read the news in their later calls, and until all have, the data is staged.
// The device's context must be current.
class SharedSegments {
 public:
  SharedSegments(int device, const GroupInfo& group, LocalPeers& local_peers);

  // Also reads and sends the news. Empty unless `buffer` is in a segment that can be shared.
  std::optional<BufferOffer> offer_for(const Span& buffer);
  // For a ZeroCopyLaunch.
  [[nodiscard]] std::byte* const* table() const {
    return static_cast<std::byte* const*>(table_.get());
  }

 private:
  struct Own {
    std::weak_ptr<const DeviceChunk> chunk;
    uint32_t updates = 0;  // That announced it. Zero while this entry is free.
  };

  struct PeerSegments {
    std::deque<uint32_t> unsent;  // The segment of each piece of our news.
    uint32_t updates_read = 0;
    bool is_out_of_reach = false;
    std::map<uint32_t, std::shared_ptr<DeviceChunk>> segments;
  };

  // kMostSharedSegments if there is no room for it.
  uint32_t number_of(const std::shared_ptr<const DeviceChunk>& chunk);
  uint32_t announce(uint32_t segment);
  void send_updates();
  void read_updates();
  void act_on(const IpcMessage& message, PeerSegments& peer);
  void make_table();

  int device_;
  const GroupInfo& group_;
  LocalPeers& local_peers_;
  cuda::Stream stream_;
  cuda::DeviceBuffer table_;  // Null until it is needed.
  uint32_t updates_made_ = 0;
  std::vector<Own> own_;
  std::vector<PeerSegments> peers_;  // By rank.
};

}  // namespace mycoll
