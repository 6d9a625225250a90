// CUDA is reached through c10's device-neutral interfaces alone, so the adapter needs no CUDA
// toolkit to compile, and one binary serves CPU and CUDA builds of torch's same version.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <memory>
#include <optional>
#include <vector>

#include "backend/operation.h"
#include "backend/work/work.h"

namespace mycoll::backend {

c10::Stream current_stream(at::Device device);
// One of the engine's private streams, as torch names it.
c10::Stream leased_stream(at::Device device, const std::shared_ptr<void>& lease);

// Enqueues the operations on the current stream. `observer` may be null.
MessageTicket launch_on_current_stream(const Group& group, const Operations& operations,
                                       Work::Observer observer);

// The Work of CUDA operations. Its constructor enqueues them on a private stream that
// first waits for the current one.
class CudaWork final : public Work {
 public:
  CudaWork(Group group, const CallInfo& info, const Operations& operations, bool is_timed,
           Observer observer);
  ~CudaWork() override;
  CudaWork(const CudaWork&) = delete;
  CudaWork& operator=(const CudaWork&) = delete;

  // The observer also waits for what has been added to the stream since the call.
  void observe(Observer observer) override;
  bool isCompleted() override;
  [[nodiscard]] bool isSuccess() const override;
  [[nodiscard]] std::exception_ptr exception() const override;
  // Makes the current stream wait for the operations. The host blocks only if it is given a
  // timeout, which then replaces the group's.
  bool wait(std::chrono::milliseconds timeout) override;
  // Makes the current stream wait for the operations, without blocking the host.
  void synchronize() override;
  void blockCurrentStream() override;
  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  [[nodiscard]] float getDuration() const override;

 private:
  void wait_on_host(std::chrono::milliseconds timeout);
  // Drops held_. Unless `is_reuse_ordered` says that origin_ already waits for the operations,
  // their memory is kept from reuse until stream_ has finished with it.
  void release_tensors(bool is_reuse_ordered);

  c10::Stream origin_;           // The stream that was current at the call.
  std::shared_ptr<void> lease_;  // Keeps unrelated calls off stream_.
  c10::Stream stream_;
  MessageTicket ticket_;
  std::optional<c10::Event> start_;  // Only if it is timed.
  c10::Event end_;
  std::vector<at::Tensor> results_;
  // The operations' tensors, kept from the caching allocator until a wait on origin_ has ordered
  // their reuse after the kernel. That returns memory sooner and more predictably than
  // record_stream() on the private stream.
  std::vector<at::Tensor> held_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace mycoll::backend
