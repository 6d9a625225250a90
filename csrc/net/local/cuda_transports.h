// Transports for CUDA tensors. The device's context must be current whenever they or their regions
// are used or destroyed, and `stream` must outlive them.
#pragma once

#include <functional>

#include "net/local/transport.h"
#include "os/cuda_api.h"

namespace mycoll {

// The transport whose inboxes are GPU memory, reached over NVLink or PCIe, or on a shared GPU.
// `is_too_far` says, from a peer's Connector label, whether to leave that peer to the next
// transport.
std::shared_ptr<LocalTransport> make_p2p_transport(
    int device, cudaStream_t stream, std::function<bool(const std::string& label)> is_too_far);

// The transport whose inboxes are pinned host memory, for GPUs that cannot reach each other. It
// places this rank's inboxes on `numa_node`, unless that is negative.
std::shared_ptr<LocalTransport> make_pinned_shm_transport(cudaStream_t stream, int numa_node);

// The kernel for test accesses, which copies one word: void(const uint64_t* from, uint64_t* to).
// Launch it with one thread.
const void* probe_kernel();

}  // namespace mycoll
