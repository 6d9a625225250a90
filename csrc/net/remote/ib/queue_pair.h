#pragma once

#include <array>
#include <span>
#include <stop_token>

#include "net/remote/ib/verbs_api.h"
#include "net/remote/rdma_transport.h"

namespace mycoll {

// A reliable-connected (RC) queue pair with a completion queue of its own. Every function throws an
// Error that says why if it fails.
class QueuePair {
 public:
  // A busy network can lose several address resolutions in a row, each of which takes up to a
  // second.
  static constexpr Duration kTimeToResolve = std::chrono::seconds(20);

  // What the other end needs to connect to this queue pair.
  struct Endpoint {
    std::array<uint8_t, 16> gid;
    uint32_t number;        // The queue pair number.
    uint32_t first_packet;  // The initial packet sequence number.
    uint16_t lid;
    uint8_t mtu;
    uint8_t is_ethernet;
    // The vendor's options for Enhanced Connection Establishment, such as its congestion control:
    // those on offer, and once connected, those in use. All zero if there are none.
    ibv_ece ece;
  };

  // Local memory, within `registration`.
  struct Buffer {
    const void* data;
    size_t bytes;
    const Registration& registration;
  };

  // An address at the other end, with its rkey.
  struct Remote {
    uint64_t address;
    uint32_t key;
  };

  // `sends`, `receives` and `completions` are the depths of the queues. `completions` must cover
  // all receives, sends and reads that can be in flight together. `port` and `settings` must
  // outlive this object.
  QueuePair(const RdmaPort& port, const NetworkSettings& settings, uint32_t sends,
            uint32_t receives, uint32_t completions);

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  // Connects to `theirs`, and makes the queue pair ready to send. On RoCE this blocks while the
  // peer's address is resolved. If that times out, it is tried again for `patience` or until
  // `stop`.
  void connect(const Endpoint& theirs, Duration patience = kTimeToResolve,
               const std::stop_token& stop = {});
  // The bytes in a full packet. Valid once connected.
  [[nodiscard]] uint32_t path_mtu() const { return path_mtu_; }

  // Posts a receive, whose completion has `id` as its `wr_id`.
  void post_receive(uint64_t id, const Buffer& buffer);
  // Posts a signalled send.
  void post_send(const Buffer& buffer);
  // Posts an unsignalled RDMA write. Requests complete in order, so the completion of a later send
  // or read covers it.
  void post_write(const Buffer& buffer, const Remote& remote);
  // Posts a signalled RDMA read.
  void post_read(const Buffer& buffer, const Remote& remote);

  // Returns new successful completions, valid until the next call. A failed completion is thrown by
  // the next call, so that the successes before it are returned first. That is an OwnPortError if
  // our port is down.
  std::span<const ibv_wc> poll();

 private:
  [[nodiscard]] ibv_ece query_ece() const;
  [[nodiscard]] ibv_ah_attr path_to(const Endpoint& theirs) const;
  // Returns zero or an error number.
  [[nodiscard]] int modify(ibv_qp_attr attributes, ibv_qp_state state, int mask);
  [[noreturn]] void throw_failure() const;
  void post(ibv_wr_opcode opcode, const Buffer& buffer, const Remote& remote);

  const RdmaPort& port_;
  const NetworkSettings& settings_;
  std::unique_ptr<ibv_cq, VerbsReleaser<&Verbs::ibv_destroy_cq>> completions_;
  std::unique_ptr<ibv_qp, VerbsReleaser<&Verbs::ibv_destroy_qp>> pair_;
  uint32_t inline_bytes_ = 0;
  uint32_t path_mtu_ = 0;
  Endpoint endpoint_{};
  std::array<ibv_wc, 16> polled_{};
  ibv_wc_status failure_ = IBV_WC_SUCCESS;
};

}  // namespace mycoll
