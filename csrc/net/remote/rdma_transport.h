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
  // This side's address as opaque bytes, which the peer must pass to its connect().
  [[nodiscard]] virtual std::string endpoint() const = 0;
  // Connects to the peer's endpoint(). Both sides do so before either starts its test write.
  virtual void connect(std::string_view peers_endpoint) = 0;
  // Whether our test write has been acknowledged. The first call starts that write.
  virtual bool has_written_probe() = 0;
  // Whether the peer's test write has arrived.
  virtual bool has_read_probe() = 0;
};

// Creates a transport on `port`, not yet connected. `port` and `settings` must outlive it. Throws
// an Error if the port cannot be used.
std::unique_ptr<RdmaTransport> make_rdma_transport(const RdmaPort& port,
                                                   const TransportContext& context,
                                                   const Settings& settings);

}  // namespace mycoll
