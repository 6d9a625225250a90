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

// The allocator's segments that the ranks of a group on one host share for zero-copy calls. The
// device's context must be current.
//
// A rank sends its peers an update when a call first uses a segment, and another once the segment
// has been freed. Nobody waits for updates: peers apply them during their later calls, and until
// all have mapped a segment, its data goes through the inboxes.
class SharedSegments {
 public:
  SharedSegments(int device, const GroupInfo& group, LocalPeers& local_peers);

  // Sends and applies pending updates, and returns the offer for `buffer`, without its key and
  // signature. Empty if `buffer` is not in one of the allocator's segments, or too many are shared
  // already.
  std::optional<BufferOffer> offer_for(const Span& buffer);
  // The device table for ZeroCopyLaunch::segments. Valid once offer_for() has returned an offer.
  [[nodiscard]] std::byte* const* table() const {
    return static_cast<std::byte* const*>(table_.get());
  }

 private:
  // One of this rank's shared segments.
  struct Own {
    std::weak_ptr<const DeviceChunk> chunk;
    uint32_t announced_in =
        0;  // The number of the update that announced it. Zero for a free entry.
  };

  struct PeerSegments {
    std::deque<uint32_t> unsent;  // The segment of each update that we have yet to send this peer.
    uint32_t updates_read = 0;    // How many of the peer's updates we have applied.
    bool cannot_be_mapped = false;  // Set once an update has failed; later ones are then ignored.
    std::map<uint32_t, std::shared_ptr<DeviceChunk>> segments;
  };

  // The number of a segment of ours, which is announced if it is new. kMostSharedSegments if all
  // numbers are taken.
  uint32_t number_of(const std::shared_ptr<const DeviceChunk>& chunk);
  // Queues an update about `segment` for every peer, and returns the update's number.
  uint32_t announce(uint32_t segment);
  void send_updates();
  void read_updates();
  // Applies a peer's update: unmaps the segment of that number, and maps the new one if there is
  // one.
  void apply_update(const IpcMessage& message, PeerSegments& peer);
  void make_table();

  int device_;
  const GroupInfo& group_;
  LocalPeers& local_peers_;
  cuda::Stream stream_;
  cuda::DeviceBuffer table_;  // Null until it is needed.
  uint32_t updates_made_ = 0;
  std::vector<Own> own_;             // By segment number.
  std::vector<PeerSegments> peers_;  // By rank.
};

}  // namespace mycoll
