#include "engine/cuda/proxy/remotes.h"

#include <algorithm>
#include <utility>

#include "os/numa.h"

namespace mycoll {
namespace {

// Memory on the GPU comes in granules of this size, so small links share one.
constexpr size_t kLeastPoolBytes = 2 << 20;

}  // namespace

CudaRemotes::Pool::Pool(size_t bytes, int numa_node)
    : bytes(bytes),
      memory(create_shared_memory_on(numa_node, bytes), bytes),
      pinned(memory.share(), bytes) {}

CudaRemotes::CudaRemotes(int device, const GpuAffinity& affinity, const GroupInfo& group,
                         Network& network, TrafficMeter& meter, Health& health)
    : device_(device),
      affinity_(affinity),
      group_(group),
      network_(network),
      meter_(meter),
      health_(health),
      // A spinning thread that shares its core loses whole time slices. So there are no more proxy
      // threads than this rank has cores, less one for the program.
      threads_(std::max(group.cores - 1, 1)) {}

CudaRemotes::~CudaRemotes() {
  for (int stripe = 0; stripe < std::ssize(proxies_); ++stripe) {
    proxies_[stripe]->close();
    thread_of(stripe).remove(*proxies_[stripe]);
  }
}

PeerMemory CudaRemotes::connect(int peer, Topic topic, const LinkLayout& layout, size_t expected) {
  const size_t bytes = Staging::bytes_for(layout);
  std::deque<Pool>& pools = pools_[topic];
  if (pools.empty() || pools.back().taken == pools.back().bytes)
    pools.emplace_back(std::max(expected, kLeastPoolBytes / bytes) * bytes, affinity_.numa_node());
  Pool& pool = pools.back();
  const size_t offset = std::exchange(pool.taken, pool.taken + bytes);
  const Staging& staging = stagings_.emplace_back(layout, pool.memory.data() + offset,
                                                  device_memory_for(peer, pool, offset));

  std::byte* on_device = static_cast<std::byte*>(pool.pinned.on_device()) + offset;
  const int stripes = std::min(group_.stripes, static_cast<int>(layout.lanes));
  for (int stripe = 0; stripe < stripes; ++stripe) {
    if (stripe == std::ssize(proxies_)) {
      proxies_.push_back(std::make_shared<Proxy>(group_, network_, meter_, health_));
      thread_of(stripe).add(proxies_.back());
      thread_of(stripe).pin_to(affinity_.cores);
    }
    proxies_[stripe]->add({peer, topic, stripe}, staging, on_device);
  }
  return {on_device, on_device + layout.end()};
}

DeviceMemory CudaRemotes::device_memory_for(int peer, Pool& pool, size_t offset) const {
  const auto is_near = [&](const PortPath& path) {
    return path.is_within(group_.settings.network.gpu_direct_reach);
  };
  DeviceMemory memory;
  if (group_.rdma_port_counts[peer] > 0 && std::ranges::any_of(affinity_.port_paths, is_near)) {
    try {
      if (!pool.exported) pool.exported = std::make_unique<ExportedMemory>(device_, pool.bytes);
      memory = pool.exported->describe();
      memory.data += offset;
      memory.dma_buf_offset = offset;
    } catch (const Error& error) {
      group_.settings.log.warn(error.what(), "data for the network passes through host memory");
    }
  }
  memory.ports = affinity_.port_paths;
  return memory;
}

size_t CudaRemotes::device_bytes() const {
  size_t bytes = 0;
  for (const auto& [topic, pools] : pools_) {
    for (const Pool& pool : pools) bytes += pool.exported ? pool.bytes : 0;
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
