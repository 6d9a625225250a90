// Takes the place of the CUDA executor in a build for CPUs only.

#include "base/error.h"
#include "engine/cuda/executor.h"

namespace mycoll {

std::unique_ptr<CudaExecutor> make_cuda_executor(int /*device*/, const Machine& /*machine*/,
                                                 GroupContext& /*context*/,
                                                 const TopologyExchange& /*exchange*/,
                                                 std::mutex& /*held*/) {
  throw UsageError(
      "mycoll was built for CPU tensors only; `mycoll build` says why, and what to do");
}

void check_device(int /*device*/) {}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the other definition keeps it.
void run_after(int /*device*/, StreamHandle /*stream*/, std::function<void()> action) { action(); }

std::unique_ptr<StreamEvent> record_event(int /*device*/, StreamHandle /*stream*/,
                                          bool /*is_timed*/) {
  return nullptr;
}

bool is_built_with_cuda() { return false; }

uint64_t try_dma_buf_export(int /*device*/, size_t /*bytes*/) { return 0; }

bool has_cuda_context() { return false; }

}  // namespace mycoll
