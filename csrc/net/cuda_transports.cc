#include "net/cuda_transports.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "base/portable.h"
#include "net/shared_memory.h"
#include "topo/numa.h"

namespace mycoll {
namespace {

using cuda::check;
using cuda::driver;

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

 private:
  Prober& prober_;
};

// Device memory by the virtual memory API rather than legacy IPC handles: it lives as long as
// anyone maps it, so a rank may exit while a slower peer still writes credits into its inbox.
class Allocation {
 public:
  explicit Allocation(CUmemGenericAllocationHandle handle) : handle_(handle) {}
  ~Allocation() { driver().cuMemRelease(handle_); }
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  [[nodiscard]] CUmemGenericAllocationHandle handle() const { return handle_; }

 private:
  CUmemGenericAllocationHandle handle_;
};

// An allocation, mapped.
class Chunk {
 public:
  Chunk(CUmemGenericAllocationHandle handle, size_t bytes) : allocation_(handle), bytes_(bytes) {
    check(driver().cuMemAddressReserve(&address_, bytes, 0, 0, 0), "cuMemAddressReserve");
  }
  ~Chunk() {
    if (is_mapped_) driver().cuMemUnmap(address_, bytes_);
    driver().cuMemAddressFree(address_, bytes_);
  }
  Chunk(const Chunk&) = delete;
  Chunk& operator=(const Chunk&) = delete;

  void map(const CUmemLocation& user) {
    check(driver().cuMemMap(address_, bytes_, 0, handle(), 0), "cuMemMap");
    is_mapped_ = true;
    const CUmemAccessDesc access{user, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    check(driver().cuMemSetAccess(address_, bytes_, &access, 1), "enabling peer access");
  }

  [[nodiscard]] CUmemGenericAllocationHandle handle() const { return allocation_.handle(); }
  [[nodiscard]] std::byte* data() const { return bits_as<std::byte*>(address_); }

 private:
  Allocation allocation_;
  size_t bytes_;
  CUdeviceptr address_ = 0;
  bool is_mapped_ = false;
};

// Memory is exported in granules of 2 MiB, so the small inboxes of neighbouring writers share one.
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
  DeviceRegion(Prober& prober, std::shared_ptr<Chunk> chunk, size_t offset)
      : ProbedRegion(prober), chunk_(std::move(chunk)), offset_(offset) {}

  [[nodiscard]] std::byte* data() const override { return chunk_->data() + offset_; }

 private:
  std::shared_ptr<Chunk> chunk_;
  size_t offset_;
};

class P2pTransport final : public Transport {
 public:
  P2pTransport(int device, cudaStream_t stream) : prober_(stream) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.requestedHandleTypes = kHandleType;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties_.location.id = device;
  }

  [[nodiscard]] std::string_view name() const override { return "p2p"; }

  Offer create(size_t bytes, int writer) override {
    const Placement place(bytes, writer);
    std::shared_ptr<Chunk> chunk = own_chunks_[place.chunk].lock();
    if (!chunk) {
      CUmemGenericAllocationHandle handle = 0;
      check(driver().cuMemCreate(&handle, padded(place.chunk_bytes), &properties_, 0),
            "cuMemCreate");
      own_chunks_[place.chunk] = chunk = map(handle, place);
    }
    auto inbox = std::make_unique<DeviceRegion>(prober_, chunk, place.offset);
    check(cudaMemsetAsync(inbox->data(), 0, bytes, prober_.stream()), "cudaMemsetAsync");
    check(cudaStreamSynchronize(prober_.stream()), "cudaStreamSynchronize");
    int number = -1;
    check(driver().cuMemExportToShareableHandle(&number, chunk->handle(), kHandleType, 0),
          "cuMemExportToShareableHandle");
    return {std::move(inbox), Fd(number)};
  }

  std::unique_ptr<Region> open(const Fd& fd, size_t bytes, int writer) override {
    CUmemGenericAllocationHandle handle = 0;
    check(driver().cuMemImportFromShareableHandle(
              &handle, bits_as<void*>(static_cast<intptr_t>(fd.number())), kHandleType),
          "cuMemImportFromShareableHandle");
    const Placement place(bytes, writer);
    return std::make_unique<DeviceRegion>(prober_, map(handle, place), place.offset);
  }

 private:
  static constexpr auto kHandleType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

  [[nodiscard]] size_t padded(size_t bytes) const {
    size_t granularity = 0;
    check(driver().cuMemGetAllocationGranularity(&granularity, &properties_,
                                                 CU_MEM_ALLOC_GRANULARITY_MINIMUM),
          "cuMemGetAllocationGranularity");
    return round_up(bytes, granularity);
  }

  [[nodiscard]] std::shared_ptr<Chunk> map(CUmemGenericAllocationHandle handle,
                                           const Placement& place) const {
    auto chunk = std::make_shared<Chunk>(handle, padded(place.chunk_bytes));
    chunk->map(properties_.location);
    return chunk;
  }

  Prober prober_;
  CUmemAllocationProp properties_{};
  std::map<size_t, std::weak_ptr<Chunk>> own_chunks_;
};

class PinnedRegion final : public ProbedRegion {
 public:
  PinnedRegion(Prober& prober, const Fd& memory, size_t bytes)
      : ProbedRegion(prober), mapping_(memory, bytes), pinned_(mapping_.data(), bytes) {}

  [[nodiscard]] std::byte* data() const override {
    return static_cast<std::byte*>(pinned_.on_device());
  }

 private:
  Mapping mapping_;
  cuda::Pinned pinned_;
};

class PinnedShmTransport final : public Transport {
 public:
  PinnedShmTransport(cudaStream_t stream, int numa_node) : prober_(stream), numa_node_(numa_node) {}

  [[nodiscard]] std::string_view name() const override { return "shm"; }

  Offer create(size_t bytes, int writer) override {
    Fd memory = create_shared_memory(bytes);
    prefer_numa_node(Mapping(memory, bytes).data(), bytes, numa_node_);  // It outlasts the mapping.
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

std::shared_ptr<Transport> make_p2p_transport(int device, cudaStream_t stream) {
  return std::make_shared<P2pTransport>(device, stream);
}

std::shared_ptr<Transport> make_pinned_shm_transport(cudaStream_t stream, int numa_node) {
  return std::make_shared<PinnedShmTransport>(stream, numa_node);
}

}  // namespace mycoll
