#include "net/local/device_chunk.h"

#include <utility>

#include "base/error.h"

namespace mycoll {
namespace {

constexpr auto kSharedAs = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

void copy_and_wait(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  cuda::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
  cuda::check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
}

}  // namespace

std::shared_ptr<DeviceChunk> DeviceChunk::create(int device, size_t bytes, Kind kind) {
  auto chunk = std::make_shared<DeviceChunk>(device, bytes, kind);
  chunk->reallocate(nullptr);
  return chunk;
}

std::shared_ptr<DeviceChunk> DeviceChunk::open(int device, const Fd& shared, size_t bytes) {
  auto chunk = std::make_shared<DeviceChunk>(device, bytes, Kind::kPeers);
  chunk->reopen(shared);
  return chunk;
}

DeviceChunk::DeviceChunk(int device, size_t bytes, Kind kind) : device_(device), kind_(kind) {
  const CUmemAllocationProp wanted = properties();
  size_t granule = 0;
  cuda::check(cuda::driver().cuMemGetAllocationGranularity(&granule, &wanted,
                                                           CU_MEM_ALLOC_GRANULARITY_MINIMUM),
              "cuMemGetAllocationGranularity");
  bytes_ = round_up(bytes, granule);
  cuda::check(cuda::driver().cuMemAddressReserve(&address_, bytes_, 0, 0, 0),
              "cuMemAddressReserve");
}

DeviceChunk::~DeviceChunk() {
  unmap();
  cuda::driver().cuMemAddressFree(address_, bytes_);
}

Fd DeviceChunk::share() const {
  if (!handle_) throw Error("memory that is suspended cannot be shared");
  int number = -1;
  cuda::check(cuda::driver().cuMemExportToShareableHandle(&number, *handle_, kSharedAs, 0),
              "cuMemExportToShareableHandle");
  return Fd(number);
}

void DeviceChunk::save(cudaStream_t stream) {
  if (!handle_) return;
  saved_.resize(bytes_);
  copy_and_wait(saved_.data(), data(), bytes_, stream);
}

void DeviceChunk::unmap() {
  if (!handle_) return;
  cuda::driver().cuMemUnmap(address_, bytes_);
  cuda::driver().cuMemRelease(*handle_);
  handle_.reset();
}

void DeviceChunk::reallocate(cudaStream_t stream) {
  if (handle_) return;
  const CUmemAllocationProp wanted = properties();
  CUmemGenericAllocationHandle handle = 0;
  cuda::check(cuda::driver().cuMemCreate(&handle, bytes_, &wanted, 0), "cuMemCreate");
  map(handle);
  const std::vector<std::byte> contents = std::exchange(saved_, {});
  if (!contents.empty()) copy_and_wait(data(), contents.data(), bytes_, stream);
}

void DeviceChunk::reopen(const Fd& shared) {
  unmap();
  CUmemGenericAllocationHandle handle = 0;
  cuda::check(cuda::driver().cuMemImportFromShareableHandle(
                  &handle, bits_as<void*>(static_cast<intptr_t>(shared.number())), kSharedAs),
              "cuMemImportFromShareableHandle");
  map(handle);
}

CUmemAllocationProp DeviceChunk::properties() const {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = kind_ == Kind::kPrivate ? CU_MEM_HANDLE_TYPE_NONE : kSharedAs;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device_;
  return properties;
}

void DeviceChunk::map(CUmemGenericAllocationHandle handle) {
  const cuda::Driver& driver = cuda::driver();
  handle_ = handle;
  cuda::check(driver.cuMemMap(address_, bytes_, 0, handle, 0), "cuMemMap");
  const CUmemAccessDesc access{properties().location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  cuda::check(driver.cuMemSetAccess(address_, bytes_, &access, 1), "enabling peer access");
}

}  // namespace mycoll
