#pragma once

#include "kernels/cuda/define_kernel.cuh"
#include "kernels/cuda/interpreter/interpreter.cuh"

namespace mycoll::device {

// The interpreter kernel's body: each worker runs the launch's jobs that are in its row, on its
// lanes.
template <class Format, bool kCodes>
__device__ __forceinline__ void run_jobs(const Launch& launch) {
  // The program is copied to shared memory, because threads read its tables at different addresses,
  // which the constant cache would serialise.
  __shared__ Pack program[kProgramCapacity / kPackBytes];
  __shared__ typename Interpreter<Format, kCodes>::Memory memory[kMaxWorkersPerBlock];
  const LaunchHeader& header = launch.header;
  for (uint32_t i = threadIdx.y * blockDim.x + threadIdx.x; i < header.program_bytes / kPackBytes;
       i += blockDim.x * blockDim.y) {
    program[i] = reinterpret_cast<const Pack*>(launch.program)[i];
  }
  __syncthreads();
  await_previous_kernel();
  if (was_done_by_zero_copy(header)) return;
  const BusyClock clock(header);

  const uint32_t number = worker_number();
  const uint32_t row = header.rows == 1 ? 0 : number % header.rows;
  const uint32_t first_lane = header.rows == 1 ? number : number / header.rows;
  if (first_lane >= header.workers_per_row) return;

  const auto* bytes = reinterpret_cast<const std::byte*>(program);
  Interpreter<Format, kCodes> worker(header, reinterpret_cast<const Peer*>(bytes + header.peers_at),
                                     memory[threadIdx.y]);
  for (uint32_t at = 0; at < header.peers_at;) {
    const auto& job = *reinterpret_cast<const JobHeader*>(bytes + at);
    at += job.bytes;
    if (job.row != row) continue;
    // The two ends of a link may have different numbers of workers. Both take lanes in rising
    // order, so the lowest unfinished lane is always running on both.
    for (uint32_t lane = first_lane; lane < job.end_lane; lane += header.workers_per_row) {
      if (lane >= job.first_lane && !worker.run(job, lane)) return await_exit_permission(header);
    }
  }
  clock.stop();
}

template <Dtype kDtype, bool kCodes>
struct InterpreterKernel {
  using Argument = Launch;
  using Format = std::conditional_t<kDtype == Dtype::kOpaque, void, FormatOf<kDtype>>;
  __device__ __forceinline__ static void run(const Launch& launch) {
    run_jobs<Format, kCodes>(launch);
  }
};

// `dtype` is the name of a Dtype without its "k".
#define MYCOLL_DEFINE_INTERPRETER(dtype) \
  MYCOLL_DEFINE_KERNEL(interpreter_##dtype, InterpreterKernel<Dtype::k##dtype, false>)
#define MYCOLL_DEFINE_CODING_INTERPRETER(dtype) \
  MYCOLL_DEFINE_KERNEL(interpreter_coding_##dtype, InterpreterKernel<Dtype::k##dtype, true>)

// The kernel for `dtype` if it is one of the listed, else null.
template <bool kCodes, Dtype kDtype, Dtype... kOthers>
const void* kernel_among(Dtype dtype) {
  if (dtype == kDtype) return entry_point<InterpreterKernel<kDtype, kCodes>>();
  if constexpr (sizeof...(kOthers) > 0) return kernel_among<kCodes, kOthers...>(dtype);
  return nullptr;
}

// Each of these returns the interpreter kernel for `dtype`, or null if `dtype` is of another
// family. They are in separate files so that they compile in parallel.
const void* float_kernel(Dtype dtype);
const void* float8_kernel(Dtype dtype);
const void* signed_kernel(Dtype dtype);
const void* unsigned_kernel(Dtype dtype);
const void* lossy_coding_kernel(Dtype dtype);
const void* lossless_coding_kernel(Dtype dtype);

}  // namespace mycoll::device
