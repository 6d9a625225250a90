#include "net/local/device_chunk.h"

namespace mycoll {
namespace {

constexpr auto kSharedAs = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUmemAllocationProp properties_for(int device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = kSharedAs;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  return properties;
}

size_t in_granules(int device, size_t bytes) {
  const CUmemAllocationProp properties = properties_for(device);
  size_t granule = 0;
  cuda::check(cuda::driver().cuMemGetAllocationGranularity(&granule, &properties,
                                                           CU_MEM_ALLOC_GRANULARITY_MINIMUM),
              "cuMemGetAllocationGranularity");
  return round_up(bytes, granule);
}

}  // namespace

std::shared_ptr<DeviceChunk> DeviceChunk::create(int device, size_t bytes) {
  const CUmemAllocationProp properties = properties_for(device);
  CUmemGenericAllocationHandle handle = 0;
  cuda::check(cuda::driver().cuMemCreate(&handle, in_granules(device, bytes), &properties, 0),
              "cuMemCreate");
  return map(handle, device, bytes);
}

std::shared_ptr<DeviceChunk> DeviceChunk::open(int device, const Fd& shared, size_t bytes) {
  CUmemGenericAllocationHandle handle = 0;
  cuda::check(cuda::driver().cuMemImportFromShareableHandle(
                  &handle, bits_as<void*>(static_cast<intptr_t>(shared.number())), kSharedAs),
              "cuMemImportFromShareableHandle");
  return map(handle, device, bytes);
}

std::shared_ptr<DeviceChunk> DeviceChunk::map(CUmemGenericAllocationHandle handle, int device,
                                              size_t bytes) {
  const cuda::Driver& driver = cuda::driver();
  auto chunk = std::make_shared<DeviceChunk>(handle);
  chunk->bytes_ = bytes = in_granules(device, bytes);
  cuda::check(driver.cuMemAddressReserve(&chunk->address_, bytes, 0, 0, 0), "cuMemAddressReserve");
  cuda::check(driver.cuMemMap(chunk->address_, bytes, 0, handle, 0), "cuMemMap");
  chunk->is_mapped_ = true;
  const CUmemAccessDesc access{properties_for(device).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  cuda::check(driver.cuMemSetAccess(chunk->address_, bytes, &access, 1), "enabling peer access");
  return chunk;
}

DeviceChunk::~DeviceChunk() {
  const cuda::Driver& driver = cuda::driver();
  if (is_mapped_) driver.cuMemUnmap(address_, bytes_);
  if (address_ != 0) driver.cuMemAddressFree(address_, bytes_);
  driver.cuMemRelease(handle_);
}

Fd DeviceChunk::share() const {
  int number = -1;
  cuda::check(cuda::driver().cuMemExportToShareableHandle(&number, handle_, kSharedAs, 0),
              "cuMemExportToShareableHandle");
  return Fd(number);
}

}  // namespace mycoll
