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

// A group's GPU links over the network. The device's context must be current for every call.
class CudaRemotes {
 public:
  // `surroundings` must outlive it.
  CudaRemotes(int device, const GpuAffinity& affinity, const GroupInfo& group, Network& network,
              Health& health, const LinkLayout& layout);
  ~CudaRemotes();
  CudaRemotes(const CudaRemotes&) = delete;
  CudaRemotes& operator=(const CudaRemotes&) = delete;

  // Returns at once: it is the kernels that wait for the connection.
  PeerMemory connect(int peer);

  // These are as for a Proxy.
  [[nodiscard]] bool has_dispatched_all() const;
  [[nodiscard]] std::string_view transport_to(int peer) const;
  [[nodiscard]] bool shut_down() const;

 private:
  struct Remote {
    Remote(const LinkLayout& layout, int numa_node);

    Mapping memory;
    cuda::Pinned pinned;
    std::unique_ptr<ExportedMemory> exported;
    Staging staging;
  };

  [[nodiscard]] ProxyThread& thread_of(int stripe) const {
    return ProxyThread::number(stripe % threads_);
  }

  int device_;
  const GpuAffinity& affinity_;
  const GroupInfo& group_;
  Network& network_;
  Health& health_;
  LinkLayout layout_;
  int threads_;
  std::map<int, Remote> remotes_;
  std::vector<std::shared_ptr<Proxy>> proxies_;  // By stripe.
};

}  // namespace mycoll
