#include "engine/cuda/proxy/remotes.h"

#include <algorithm>

#include "os/numa.h"

namespace mycoll {
namespace {

Mapping memory_on(int numa_node, size_t bytes) {
  Mapping memory(create_shared_memory(bytes), bytes);
  prefer_numa_node(memory.data(), bytes, numa_node);
  return memory;
}

}  // namespace

CudaRemotes::Remote::Remote(const LinkLayout& layout, int numa_node)
    : memory(memory_on(numa_node, Staging::bytes_for(layout))),
      pinned(memory.share(), Staging::bytes_for(layout)),
      staging{layout, memory.data(), {}} {}

CudaRemotes::CudaRemotes(int device, const GpuAffinity& affinity, const GroupInfo& group,
                         Network& network, TrafficMeter& meter, Health& health,
                         const LinkLayout& layout)
    : device_(device),
      affinity_(affinity),
      group_(group),
      network_(network),
      meter_(meter),
      health_(health),
      layout_(layout),
      // A spinning thread that shares its core loses whole time slices. So there are no more proxy
      // threads than this rank has cores, less one for the program.
      threads_(std::max(group.cores - 1, 1)) {}

CudaRemotes::~CudaRemotes() {
  for (int stripe = 0; stripe < std::ssize(proxies_); ++stripe) {
    proxies_[stripe]->close();
    thread_of(stripe).remove(*proxies_[stripe]);
  }
}

PeerMemory CudaRemotes::connect(int peer) {
  Remote& remote = remotes_.try_emplace(peer, layout_, affinity_.numa_node()).first->second;
  if (group_.rdma_port_counts[peer] > 0 &&
      std::ranges::any_of(affinity_.port_paths, [&](const PortPath& path) {
        return path.is_within(group_.settings.network.gpu_direct_reach);
      })) {
    try {
      remote.exported = std::make_unique<ExportedMemory>(device_, Staging::bytes_for(layout_));
      remote.staging.device = remote.exported->describe();
    } catch (const Error& error) {
      group_.settings.log.warn(error.what(), "data for the network passes through host memory");
    }
  }
  remote.staging.device.ports = affinity_.port_paths;

  auto* on_device = static_cast<std::byte*>(remote.pinned.on_device());
  for (int stripe = 0; stripe < group_.stripes; ++stripe) {
    if (stripe == std::ssize(proxies_)) {
      proxies_.push_back(std::make_shared<Proxy>(group_, network_, meter_, health_));
      thread_of(stripe).add(proxies_.back());
      thread_of(stripe).pin_to(affinity_.cores);
    }
    proxies_[stripe]->add(peer, stripe, remote.staging, on_device);
  }
  return {on_device, on_device + layout_.end()};
}

size_t CudaRemotes::device_bytes() const {
  size_t bytes = 0;
  for (const auto& [peer, remote] : remotes_) {
    if (remote.exported) bytes += Staging::bytes_for(layout_);
  }
  return bytes;
}

bool CudaRemotes::has_dispatched_all() const {
  return std::ranges::all_of(proxies_, &Proxy::has_dispatched_all);
}

std::string_view CudaRemotes::transport_to(int peer) const {
  return proxies_.empty() ? "" : proxies_[0]->transport_to(peer);
}

bool CudaRemotes::shut_down() const {
  return std::ranges::count_if(proxies_, &Proxy::shut_down) == std::ssize(proxies_);
}

}  // namespace mycoll
