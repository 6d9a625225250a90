#pragma once

namespace mycoll::backend {

// To be called by a thread that makes a stream wait for a CUDA call.
//
// While a copy to or from pageable memory, such as Tensor.cpu(), waits for its stream, the driver
// blocks other threads' copies and launches. Two threads on each of two ranks can then deadlock. So
// for as long as several threads make CUDA calls, their blocking copies synchronise the stream
// first, which blocks nobody else. A thread learns of the others only in this function.
void guard_host_copies();

}  // namespace mycoll::backend
