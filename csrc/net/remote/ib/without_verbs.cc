// Stands in for the verbs transport in a build that found no headers for it.

#include "base/error.h"
#include "net/remote/rdma_transport.h"

namespace mycoll {
namespace {

const char* const kLack =
    "mycoll was built without rdma-core's headers; install libibverbs-dev and reinstall mycoll";

}  // namespace

bool is_reported_down(const RdmaPort& /*port*/, const Log& /*log*/) { return false; }

std::string why_unusable(const RdmaPort& /*port*/) { return ""; }

bool is_built_with_verbs() { return false; }

RdmaPorts find_rdma_ports(const Settings& settings) { return no_rdma_ports(kLack, settings.log); }

std::unique_ptr<RdmaTransport> make_rdma_transport(const RdmaPort& /*port*/,
                                                   const TransportContext& /*context*/,
                                                   const Settings& /*settings*/) {
  throw Error(kLack);
}

}  // namespace mycoll
