#include "net/local/cuda_transports.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/portable.h"
#include "net/local/device_chunk.h"
#include "os/numa.h"
#include "os/shared_memory.h"

namespace mycoll {
namespace {

using cuda::check;

// Runs test accesses as kernels: a copy engine can succeed where an SM's stores get lost.
class Prober {
 public:
  explicit Prober(cudaStream_t stream)
      : stream_(stream), word_(cuda::make_zeroed_buffer(sizeof(uint64_t), stream)) {}

  [[nodiscard]] cudaStream_t stream() const { return stream_; }

  void write(void* address, uint64_t value) {
    check(cudaMemcpyAsync(word_.get(), &value, sizeof(value), cudaMemcpyHostToDevice, stream_),
          "cudaMemcpyAsync");
    copy_word(word_.get(), address);
  }

  uint64_t read(void* address) {
    copy_word(address, word_.get());
    uint64_t value = 0;
    check(cudaMemcpyAsync(&value, word_.get(), sizeof(value), cudaMemcpyDeviceToHost, stream_),
          "cudaMemcpyAsync");
    check(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
    return value;
  }

 private:
  void copy_word(void* from, void* to) {
    std::array<void*, 2> arguments{static_cast<void*>(&from), static_cast<void*>(&to)};
    check(cudaLaunchKernel(probe_kernel(), 1, 1, arguments.data(), 0, stream_), "cudaLaunchKernel");
    check(cudaStreamSynchronize(stream_), "the test access");
  }

  cudaStream_t stream_;
  cuda::DeviceBuffer word_;
};

class ProbedRegion : public Region {
 public:
  explicit ProbedRegion(Prober& prober) : prober_(prober) {}
  void write_probe(uint64_t value) override { prober_.write(data(), value); }
  uint64_t read_probe() override { return prober_.read(data()); }

 protected:
  [[nodiscard]] cudaStream_t stream() const { return prober_.stream(); }

 private:
  Prober& prober_;
};

// Where in its owner's chunks the inbox for `writer` lies. Memory is exported in granules of 2 MiB,
// so small inboxes for consecutive ranks share a chunk.
struct Placement {
  Placement(size_t bytes, int writer) {
    constexpr size_t kGranule = 2 << 20;
    const size_t inboxes = std::max<size_t>(kGranule / bytes, 1);
    chunk = writer / inboxes;
    chunk_bytes = inboxes * bytes;
    offset = writer % inboxes * bytes;
  }

  size_t chunk;
  size_t chunk_bytes;
  size_t offset;
};

class DeviceRegion final : public ProbedRegion {
 public:
  DeviceRegion(Prober& prober, std::shared_ptr<DeviceChunk> chunk, size_t offset)
      : ProbedRegion(prober), chunk_(std::move(chunk)), offset_(offset) {}

  [[nodiscard]] std::byte* data() const override { return chunk_->data() + offset_; }

  void suspend() override {
    if (chunk_->is_own()) chunk_->save(stream());
    chunk_->unmap();
  }
  Fd resume_as_owner() override {
    chunk_->reallocate(stream());
    return chunk_->share();
  }
  void resume_as_writer(const Fd& handle) override { chunk_->reopen(handle); }

 private:
  std::shared_ptr<DeviceChunk> chunk_;
  size_t offset_;
};

class P2pTransport final : public LocalTransport {
 public:
  P2pTransport(int device, cudaStream_t stream, std::function<bool(const std::string&)> is_too_far)
      : device_(device), prober_(stream), is_too_far_(std::move(is_too_far)) {}

  [[nodiscard]] std::string_view name() const override { return "p2p"; }

  void check_peer(const std::string& label) const override {
    if (is_too_far_(label))
      throw Error("the GPUs are too far apart, unless NCCL_P2P_LEVEL is raised");
  }

  Offer create(size_t bytes, int writer) override {
    const Placement placement(bytes, writer);
    std::shared_ptr<DeviceChunk> chunk = own_chunks_[placement.chunk].lock();
    if (!chunk)
      own_chunks_[placement.chunk] = chunk = DeviceChunk::create(device_, placement.chunk_bytes);
    auto inbox = std::make_unique<DeviceRegion>(prober_, chunk, placement.offset);
    cuda::zero(inbox->data(), bytes, prober_.stream());
    return {std::move(inbox), chunk->share()};
  }

  std::unique_ptr<Region> open(const Fd& fd, size_t bytes, int writer) override {
    const Placement placement(bytes, writer);
    return std::make_unique<DeviceRegion>(
        prober_, DeviceChunk::open(device_, fd, placement.chunk_bytes), placement.offset);
  }

  [[nodiscard]] size_t device_bytes() const override {
    size_t bytes = 0;
    for (const auto& [number, weak] : own_chunks_) {
      if (const auto chunk = weak.lock()) bytes += chunk->bytes();
    }
    return bytes;
  }

 private:
  int device_;
  Prober prober_;
  std::function<bool(const std::string&)> is_too_far_;
  std::map<size_t, std::weak_ptr<DeviceChunk>> own_chunks_;
};

class PinnedRegion final : public ProbedRegion {
 public:
  PinnedRegion(Prober& prober, const Fd& memory, size_t bytes)
      : ProbedRegion(prober), pinned_(Mapping(memory, bytes).share(), bytes) {}

  [[nodiscard]] std::byte* data() const override {
    return static_cast<std::byte*>(pinned_.on_device());
  }

 private:
  cuda::Pinned pinned_;
};

class PinnedShmTransport final : public LocalTransport {
 public:
  PinnedShmTransport(cudaStream_t stream, int numa_node) : prober_(stream), numa_node_(numa_node) {}

  [[nodiscard]] std::string_view name() const override { return "shm"; }

  Offer create(size_t bytes, int writer) override {
    Fd memory = create_shared_memory_on(numa_node_, bytes);
    return {open(memory, bytes, writer), std::move(memory)};
  }

  std::unique_ptr<Region> open(const Fd& handle, size_t bytes, int /*writer*/) override {
    return std::make_unique<PinnedRegion>(prober_, handle, bytes);
  }

 private:
  Prober prober_;
  int numa_node_;
};

}  // namespace

std::shared_ptr<LocalTransport> make_p2p_transport(
    int device, cudaStream_t stream, std::function<bool(const std::string& label)> is_too_far) {
  return std::make_shared<P2pTransport>(device, stream, std::move(is_too_far));
}

std::shared_ptr<LocalTransport> make_pinned_shm_transport(cudaStream_t stream, int numa_node) {
  return std::make_shared<PinnedShmTransport>(stream, numa_node);
}

}  // namespace mycoll
