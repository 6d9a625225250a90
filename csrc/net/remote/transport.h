// Transports that carry slots between hosts.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "net/rdma_ports.h"
#include "net/remote/flow_control.h"
#include "os/socket.h"

namespace mycoll {

// GPU memory that a network card may be able to reach by itself.
struct DeviceMemory {
  std::byte* data = nullptr;    // Null if there is none.
  int dma_buf = -1;             // A descriptor for it, if the driver gives one.
  std::vector<PortPath> ports;  // The GPU's own first.
  bool needs_flush = false;     // A card's writes may still be on their way when it reports them.
};

// The slots for one peer: an inbox, and after it the outbox from which the peer's inbox is filled.
struct Staging {
  LinkLayout layout;
  std::byte* host;
  DeviceMemory device;  // The same again, for a wire that prefers it.

  static size_t bytes_for(const LinkLayout& layout) { return size_t{2} * layout.end(); }
  [[nodiscard]] size_t bytes() const { return bytes_for(layout); }
};

// What these refer to outlives the wire.
struct TransportContext {
  const Socket& socket;
  const Staging& staging;
  FlowControl& flow;
  int stripe = 0;
};

// One connection. It delivers frames in order, each after its payload. No call blocks.
class NetTransport {
 public:
  virtual ~NetTransport() = default;

  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] virtual std::string description() const = 0;
  [[nodiscard]] virtual bool uses_device_memory() const = 0;
  // If not, the socket only ever shows that the peer has hung up.
  [[nodiscard]] virtual bool uses_socket() const = 0;

  // The payload is the outbox's slot at `offset`, unless `source` is given: that is host memory,
  // and need not outlive the call. Returns a ticket.
  virtual uint64_t post(const Frame& frame, uint32_t offset, const std::byte* source) = 0;
  // Whether that frame has left this host, and so no longer depends on this process.
  virtual bool has_dispatched(uint64_t ticket) = 0;

  // Moves frames both ways, and returns whether anything happened. Throws an Error when the
  // connection has ended, but only after recording all that came before.
  virtual bool poll(bool is_socket_readable) = 0;
};

std::unique_ptr<NetTransport> make_tcp_transport(const TransportContext& context);

}  // namespace mycoll
