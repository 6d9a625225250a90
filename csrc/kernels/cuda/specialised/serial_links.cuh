// The state of a serial worker's links: their counters, credits and headers.
//
// Only the worker's first warp uses it, and its thread i tracks link i. Other warps must not poll
// the same words: for a link to another host they lie in host memory, where reads of one sector
// take turns, each for a round trip over PCIe.
#pragma once

#include "kernels/cuda/protocols.cuh"

namespace mycoll::device {

// One link of one worker, in shared memory.
struct SerialLink {
  // Where a message of the current step lies. All the worker's threads read these.
  struct Slot {
    std::byte* data;
    uint32_t flag;
  };

  Slot incoming;
  Slot outgoing;
  Peer peer;
  LinkCounters counters;
  LinkCredit credit;
};

class SerialLinks {
 public:
  __device__ SerialLinks(const SerialLaunch& launch, SerialLink* links)
      : launch_(launch),
        header_(launch.header),
        lane_(link_lane(header_, worker_number())),
        link_(links[min(threadIdx.x, kMostSerialLinks - 1)]) {
    if (is_link()) link_.peer = launch.peers[threadIdx.x];
  }

  // Waits until the step's links are connected and its destinations have room, and then fills in
  // their slots. Returns false after a fault.
  __device__ __forceinline__ bool open(const SerialStep& step, const Signature& signature,
                                       Protocol flagged) {
    if (!is_loaded_ && !load()) return false;
    if (!is_among(step.incoming | step.outgoing)) return true;
    const auto is_ready = [&] {
      return link_.credit.slots != nullptr &&
             (!is_among(step.outgoing) || link_.counters.sent < link_.credit.messages + kSlotDepth);
    };
    const auto poll = [&] {
      link_.credit = load_link_credit(header_, lane_, link_.peer);
      return is_ready();
    };
    if (!is_ready() && !wait_for(header_, signature, link_.peer.rank, poll)) return false;

    const Protocol protocol = is_among(launch_.plain_links) ? Protocol::kSimple : flagged;
    const auto slot_in = [&](std::byte* box, uint64_t message) {
      std::byte* slots = link_.credit.slots + (box - memory().inbox);
      return SerialLink::Slot{slots + header_.links.slot(lane_, message, protocol),
                              flag_of(header_, message)};
    };
    link_.incoming = slot_in(memory().inbox, link_.counters.received);
    link_.outgoing = slot_in(memory().outbox, link_.counters.sent);
    return true;
  }

  // Polls the next header of each of `links`, and returns those that still lack it. A header of
  // another call is reported, and clears `agrees`. The whole warp must call this together.
  __device__ __forceinline__ uint32_t poll_headers(uint32_t links, const Signature& ours,
                                                   bool& agrees) const {
    Signature theirs;
    const bool has_arrived =
        is_among(links) &&
        try_read_header<Protocol::kSimple>(
            memory().inbox + header_.links.header(lane_, link_.counters.received),
            link_.incoming.flag, theirs);
    const bool differs = has_arrived && !(theirs == ours);
    if (differs) give_up(header_, ErrorKind::kMismatch, link_.peer.rank, ours, theirs);
    agrees = !__any_sync(~0U, differs);
    return links & ~__ballot_sync(~0U, has_arrived);
  }

  // Writes the headers of the step's flagged messages, which need not wait for their payloads.
  __device__ __forceinline__ void announce(const SerialStep& step,
                                           const Signature& signature) const {
    if (is_among(step.outgoing & ~launch_.plain_links)) send_header(signature);
  }

  // Publishes the step's plain messages, of `bytes`, and returns the slots that it has read. All
  // the worker's threads must be done with them.
  __device__ __forceinline__ void close(const SerialStep& step, const Signature& signature,
                                        uint32_t bytes) const {
    if (!is_among(step.incoming | step.outgoing)) return;
    LinkCounters& counters = link_.counters;
    if (is_among(step.outgoing & launch_.plain_links)) {
      store_relaxed(payload_size_in(header_, lane_, counters.sent, memory().outbox),
                    bits_as<uint64_t>(PayloadSize{bytes, 0}));
      release_fence();
      sit_out_link_delay();
      send_header(signature);
    }
    if (is_among(step.outgoing)) ++counters.sent;
    if (is_among(step.incoming)) return_slot(header_, lane_, memory(), counters.received++);
    counters_of(header_, lane_, link_.peer.rank) = counters;
  }

 private:
  __device__ __forceinline__ bool is_link() const { return threadIdx.x < header_.peer_count; }
  __device__ __forceinline__ static bool is_among(uint32_t links) {
    return (links >> threadIdx.x & 1) != 0;
  }
  __device__ __forceinline__ const PeerMemory& memory() const { return link_.peer.memory; }

  // Returns false if the group has been stopped. It is part of the first open(), so that these
  // loads overlap that step's loads from the tensor.
  __device__ __forceinline__ bool load() {
    is_loaded_ = true;
    if (!is_link()) return true;
    const LinkCredit credit = load_link_credit(header_, lane_, link_.peer);
    const LinkCounters counters = load_counters(header_, lane_, link_.peer.rank);
    const bool is_stopped = load_stopped(header_);
    link_.counters = counters;
    link_.credit = credit;
    return !is_stopped;
  }

  __device__ __forceinline__ void send_header(const Signature& signature) const {
    write_header(memory().outbox + header_.links.header(lane_, link_.counters.sent), signature,
                 link_.outgoing.flag);
  }

  const SerialLaunch& launch_;
  const LaunchHeader& header_;
  uint32_t lane_;
  SerialLink& link_;
  bool is_loaded_ = false;
};

}  // namespace mycoll::device
