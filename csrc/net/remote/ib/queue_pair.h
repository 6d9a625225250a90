#pragma once

#include <array>
#include <span>

#include "net/remote/ib/verbs_api.h"
#include "net/remote/rdma_transport.h"

namespace mycoll {

// A reliable connection with a completion queue of its own. Every function throws an Error that
// says why if it fails.
class QueuePair {
 public:
  // What the other end needs to know of us.
  struct Endpoint {
    std::array<uint8_t, 16> gid;
    uint32_t number;
    uint32_t first_packet;
    uint16_t lid;
    uint8_t mtu;
    uint8_t is_ethernet;
  };

  // Registered memory.
  struct Buffer {
    const void* data;
    size_t bytes;
    const Registration& registration;
  };

  struct Remote {
    uint64_t address;
    uint32_t key;
  };

  // `completions` bounds the receives and signalled sends that are in flight together.
  QueuePair(const RdmaPort& port, uint32_t sends, uint32_t receives, uint32_t completions);

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  void connect(const Endpoint& theirs, const NetworkSettings& settings);

  void post_receive(uint64_t id, const Buffer& buffer);
  // These complete in order. Only a write can go without a completion of its own.
  void post_send(const Buffer& buffer);
  void post_write(const Buffer& buffer, const Remote& remote);
  void post_read(const Buffer& buffer, const Remote& remote);

  // Valid until the next call. A failure is thrown only after the successes before it are returned.
  std::span<const ibv_wc> poll();

 private:
  void modify(ibv_qp_attr& attributes, ibv_qp_state state, int mask);
  void post(ibv_wr_opcode opcode, const Buffer& buffer, const Remote& remote);

  const RdmaPort& port_;
  std::unique_ptr<ibv_cq, VerbsReleaser<&Verbs::ibv_destroy_cq>> completions_;
  std::unique_ptr<ibv_qp, VerbsReleaser<&Verbs::ibv_destroy_qp>> pair_;
  uint32_t inline_bytes_ = 0;
  Endpoint endpoint_{};
  std::array<ibv_wc, 16> polled_{};
  ibv_wc_status failure_ = IBV_WC_SUCCESS;
};

}  // namespace mycoll
