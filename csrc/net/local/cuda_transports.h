// Transports for CUDA tensors. The device's context must be current whenever they or their regions
// are used or destroyed, and `stream` must outlive them.
#pragma once

#include "net/local/transport.h"
#include "os/cuda_api.h"

namespace mycoll {

// Device memory, reached over NVLink or PCIe, or on a GPU that the ranks share.
std::shared_ptr<LocalTransport> make_p2p_transport(int device, cudaStream_t stream);

// Pinned host memory, for GPUs that cannot reach each other. Inboxes lie on this NUMA node.
std::shared_ptr<LocalTransport> make_pinned_shm_transport(cudaStream_t stream, int numa_node);

// A kernel of one thread: void(const uint64_t* from, uint64_t* to).
const void* probe_kernel();

}  // namespace mycoll
