// The kernels' addresses, for the host to load and launch. Their arguments are described in
// base/layout/launch.h.
#pragma once

#include "base/layout/launch.h"

namespace mycoll {

// Takes a Launch, and reduces `dtype`. The one for Dtype::kOpaque only copies.
const void* interpreter_kernel(Dtype dtype);
// As interpreter_kernel(), and also codes and decodes slices. Null for integer types.
const void* coding_interpreter_kernel(Dtype dtype);

// Takes a DirectLaunch, and sends by LL. Null if no such kernel is compiled.
const void* direct_ll_kernel(DirectShape shape, Dtype dtype, int ranks);
// Takes a DirectLaunch, and sends by LL128. Null if no such kernel is compiled.
const void* direct_ll128_kernel(DirectShape shape, Dtype dtype, int ranks);

// Takes a SerialLaunch whose parts have this protocol. Null unless is_specialised().
const void* serial_kernel(Protocol protocol, Dtype dtype);

// Takes a TransferLaunch.
const void* transfer_kernel();

// Takes a ZeroCopyLaunch. Null unless has_specialised_kernels().
const void* zero_copy_kernel(Dtype dtype, int ranks);

}  // namespace mycoll
