#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "base/layout/launch.h"
#include "engine/cuda/gpu_affinity.h"
#include "engine/cuda/proxy/proxy.h"
#include "net/remote/cuda_export.h"
#include "os/cuda_api.h"

namespace mycoll {

// A group's GPU links over the network: staging memory for each link, and a Proxy for each
// stripe. The device's context must be current for connect() and the destructor.
class CudaRemotes {
 public:
  // All references must outlive this object.
  CudaRemotes(int device, const GpuAffinity& affinity, const GroupInfo& group, Network& network,
              TrafficMeter& meter, Health& health);
  ~CudaRemotes();
  CudaRemotes(const CudaRemotes&) = delete;
  CudaRemotes& operator=(const CudaRemotes&) = delete;

  // Takes staging memory for a link to `peer`, starts to connect, and returns the link's device
  // addresses. Does not wait for the connection: the kernels do. A topic's links all have one
  // `layout`. Memory is allocated at once for the `expected` ones that are being made, this
  // included.
  PeerMemory connect(int peer, Topic topic, const LinkLayout& layout, size_t expected);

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
  // Memory from which links take their staging.
  struct Pool {
    Pool(size_t bytes, int numa_node);

    size_t bytes;
    size_t taken = 0;
    Mapping memory;
    cuda::Pinned pinned;
    std::unique_ptr<ExportedMemory> exported;  // Null unless GPUDirect RDMA may be used.
  };

  // The same range of `pool` in GPU memory, if `peer` may be reached by GPUDirect RDMA.
  DeviceMemory device_memory_for(int peer, Pool& pool, size_t offset) const;
  [[nodiscard]] ProxyThread& thread_of(int stripe) const {
    return ProxyThread::number(stripe % threads_);
  }

  int device_;
  const GpuAffinity& affinity_;
  const GroupInfo& group_;
  Network& network_;
  TrafficMeter& meter_;
  Health& health_;
  int threads_;
  std::map<Topic, std::deque<Pool>> pools_;
  std::deque<Staging> stagings_;
  std::vector<std::shared_ptr<Proxy>> proxies_;  // By stripe.
};

}  // namespace mycoll
