// The interface of transports between hosts. A transport copies payloads from this rank's outbox to
// the peer's inbox, and delivers a Frame for each. The Connection that owns it does the flow
// control.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "net/rdma_ports.h"
#include "net/remote/flow_control.h"
#include "os/socket.h"

namespace mycoll {

// The time that a smaller payload takes shows the network's latency, not its rate.
inline constexpr uint32_t kLeastTimedBytes = 16 << 10;

// GPU memory that a NIC may be able to reach by GPUDirect RDMA.
struct DeviceMemory {
  std::byte* data = nullptr;    // Null if there is none.
  int dma_buf = -1;             // A dma-buf that holds `data`, or -1 if there is none.
  std::vector<PortPath> ports;  // The GPU's distance from each port, its assigned port first.
  bool needs_flush = false;     // A NIC's writes may still be in flight at their completion.
  uint64_t dma_buf_offset = 0;  // Of `data`.
};

// The slots for one peer: an inbox, and at `layout.end()` the outbox from which the peer's inbox is
// filled. All stripes to the peer share it, each with its own lanes.
struct Staging {
  LinkLayout layout;
  std::byte* host;      // The inbox and the outbox in host memory.
  DeviceMemory device;  // A second inbox and outbox in GPU memory, for GPUDirect RDMA.

  static size_t bytes_for(const LinkLayout& layout) { return size_t{2} * layout.end(); }
  [[nodiscard]] size_t bytes() const { return bytes_for(layout); }
};

// Where a transport must have its slots. Once a connection has worked, its users rely on the place.
enum class SlotMemory : uint8_t { kEither, kHost, kDevice };

// What a transport uses of its Connection. Everything that it refers to outlives the transport.
struct TransportContext {
  const Socket& socket;  // The TCP socket to the peer. Not open until negotiation is over.
  const Staging& staging;
  FlowControl& flow;  // Where the transport records the frames that arrive.
  int stripe = 0;     // Which of the connections to the peer this is.
  SlotMemory slots = SlotMemory::kEither;
};

// How much the peer's host has acknowledged.
struct Delivery {
  uint64_t ticket;  // It has all frames up to this one.
  // A count that grows even with part of a frame, if the transport can tell. On a slow link, one
  // frame may take longer than a call's timeout.
  uint64_t progress;
};

// Carries the frames and payloads of one connection, reliably and in order. The peer has a free
// slot for every payload, so a transport needs no flow control of its own for them. No function
// blocks, and one thread at a time uses it.
class NetTransport {
 public:
  virtual ~NetTransport() = default;

  // The name in MYCOLL_TRANSPORTS, such as "tcp". Not empty, and in static storage.
  [[nodiscard]] virtual std::string_view name() const = 0;
  // The name with details for the log, such as the port or the peer's address.
  [[nodiscard]] virtual std::string description() const = 0;
  // Whether payloads go through the slots in Staging::device rather than Staging::host.
  [[nodiscard]] virtual bool uses_device_memory() const = 0;
  // Whether frames travel over the TCP socket. If not, the socket only shows that the peer has
  // closed the connection, and is checked less often.
  [[nodiscard]] virtual bool uses_socket() const = 0;

  // Queues a frame with its `frame.bytes` bytes of payload, and returns a ticket for
  // has_dispatched(). `offset` locates the message's slot, both in our outbox and in the peer's
  // inbox. The payload is in that outbox slot if `source` is null. If not, it is at `source`, in
  // host memory that need not outlive the call, and the transport may copy it to the slot; that is
  // not allowed if uses_device_memory(). A failure is thrown by poll(), not here.
  virtual uint64_t post(const Frame& frame, uint32_t offset, const std::byte* source) = 0;
  // As post(), for frames without a message. A transport may send them together.
  virtual void post_credits(std::span<const Frame> frames) {
    for (const Frame& frame : frames) post(frame, 0, nullptr);
  }
  // Whether the frame with this ticket, and all before it, have left this host, and so no longer
  // depend on this process. True for ticket 0.
  virtual bool has_dispatched(uint64_t ticket) = 0;
  // Is called often while a payload of kLeastTimedBytes or more is on its way.
  virtual Delivery check_delivery() = 0;

  // Moves frames both ways, and returns whether anything happened. Passes each incoming frame to
  // FlowControl::record() once its payload is in the inbox. Throws a LinkError when the connection
  // has ended, but only after recording every frame that came before the end. Throws another Error
  // for a malformed frame.
  virtual bool poll(bool is_socket_readable) = 0;
};

// The sockets that a TCP transport can have beside its main one, for further pairs of NICs.
struct FurtherPaths {
  std::vector<int> usable;  // Those to send on. The peer may send on others.
  // Returns a path's socket, once; empty while it is not connected. The first call starts to
  // connect.
  std::function<std::optional<Socket>(int path)> take;
};

// The transport whose main path is `context.socket`, which must be connected.
std::unique_ptr<NetTransport> make_tcp_transport(const TransportContext& context,
                                                 FurtherPaths paths);

}  // namespace mycoll
