#pragma once

#include <map>
#include <memory>
#include <vector>

#include "base/layout/launch.h"
#include "engine/cuda/gpu_affinity.h"
#include "engine/cuda/proxy/proxy.h"
#include "net/remote/cuda_export.h"
#include "os/cuda_api.h"

namespace mycoll {

// A group's GPU links over the network: staging memory for each remote peer, and a Proxy for each
// stripe. The device's context must be current for connect() and the destructor.
class CudaRemotes {
 public:
  // `layout` covers the lanes of both collectives and messages. All other references must outlive
  // this object.
  CudaRemotes(int device, const GpuAffinity& affinity, const GroupInfo& group, Network& network,
              TrafficMeter& meter, Health& health, const LinkLayout& layout);
  ~CudaRemotes();
  CudaRemotes(const CudaRemotes&) = delete;
  CudaRemotes& operator=(const CudaRemotes&) = delete;

  // Allocates the staging memory for `peer`, starts to connect, and returns the device addresses of
  // the link. Does not wait for the connection: the kernels do.
  PeerMemory connect(int peer);

  // The staging memory that is on the GPU, for GPUDirect RDMA.
  [[nodiscard]] size_t device_bytes() const;
  // Whether all that the kernels have written so far has left this host, or the group has failed.
  [[nodiscard]] bool has_dispatched_all() const;
  // The name of the transport to `peer`. Empty until connected.
  [[nodiscard]] std::string_view transport_to(int peer) const;
  // Advances the orderly closing of the connections, without blocking. To be called until it
  // returns true: then the peers have taken what we sent, and have shut down too.
  [[nodiscard]] bool shut_down() const;

 private:
  // The staging memory for one peer.
  struct Remote {
    Remote(const LinkLayout& layout, int numa_node);

    Mapping memory;
    cuda::Pinned pinned;
    std::unique_ptr<ExportedMemory> exported;  // Null unless GPUDirect RDMA may be used.
    Staging staging;
  };

  [[nodiscard]] ProxyThread& thread_of(int stripe) const {
    return ProxyThread::number(stripe % threads_);
  }

  int device_;
  const GpuAffinity& affinity_;
  const GroupInfo& group_;
  Network& network_;
  TrafficMeter& meter_;
  Health& health_;
  LinkLayout layout_;
  int threads_;
  std::map<int, Remote> remotes_;
  std::vector<std::shared_ptr<Proxy>> proxies_;  // By stripe.
};

}  // namespace mycoll
