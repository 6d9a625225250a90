#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "net/remote/transport.h"

namespace mycoll {

// A transport over one reliable RDMA connection. Set-up calls the functions below in the order in
// which they are listed. Each throws an Error that says why if the connection does not work.
class RdmaTransport : public NetTransport {
 public:
  // This side's address as opaque bytes, which the peer must pass to its has_connected().
  // Connecting narrows the options in it to those that both sides have, so the side that connects
  // second must use the first one's new endpoint().
  [[nodiscard]] virtual std::string endpoint() const = 0;
  // Whether we are connected to the peer's endpoint(). The first call starts connecting. Both sides
  // are connected before either starts its test write.
  virtual bool has_connected(std::string_view peers_endpoint) = 0;
  // Whether our test writes have been acknowledged: a word, and then a full packet. The first call
  // starts them.
  virtual bool has_written_probe() = 0;
  // What it means that has_written_probe() stays false.
  [[nodiscard]] virtual std::string probe_complaint() const = 0;
  // Whether the peer's test write has arrived.
  virtual bool has_read_probe() = 0;
};

// Creates a transport on `port`, not yet connected. `port` and `settings` must outlive it. Throws
// an Error if the port cannot be used.
std::unique_ptr<RdmaTransport> make_rdma_transport(const RdmaPort& port,
                                                   const TransportContext& context,
                                                   const Settings& settings);

}  // namespace mycoll
