#pragma once

#include <memory>
#include <mutex>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <unordered_map>
#include <vector>

#include "backend/batch.h"
#include "backend/dispatcher.h"

namespace mycoll::backend {

// The c10d backend that torch.distributed calls, for CPU and CUDA tensors alike. Each collective's
// method only describes which tensors are read and written, and leaves the rest to the Dispatcher.
//
// The class overrides the method names of torch 2.11, to which later versions forward their newer
// ones.
class Backend final : public c10d::Backend {
 public:
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;
  using Tensors = std::vector<at::Tensor>;
  using TensorLists = std::vector<Tensors>;

  // A subclass with its own Python binding, because only then can Python deep-copy the options, as
  // split_group does in torch 2.11.
  struct Options : c10d::Backend::Options {
    using c10d::Backend::Options::Options;
  };

  // `is_bound` tells whether eagerConnectSingleDevice() will follow on this rank.
  Backend(const c10d::DistributedBackendOptions& options, const Tuning& tuning, bool is_bound);

  [[nodiscard]] Communicator& communicator() const { return dispatcher_->communicator(); }
  [[nodiscard]] std::shared_ptr<Communicator> shared_communicator() const {
    return dispatcher_->group().communicator;
  }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return allreduce(tensors, options);
  }
  WorkPtr allreduce_coalesced(Tensors& tensors,
                              const c10d::AllreduceCoalescedOptions& options) override;
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;

  WorkPtr allgather(TensorLists& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& options) override;
  WorkPtr allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                              const c10d::AllgatherOptions& options) override;
  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input,
                          const c10d::AllgatherOptions& options) override;
  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& options) override;

  WorkPtr reduce_scatter(Tensors& outputs, TensorLists& inputs,
                         const c10d::ReduceScatterOptions& options) override;
  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                               const c10d::ReduceScatterOptions& options) override;
  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& options) override;

  WorkPtr gather(TensorLists& outputs, Tensors& inputs,
                 const c10d::GatherOptions& options) override;
#ifdef MYCOLL_TORCH_HAS_GATHER_SINGLE
  WorkPtr gather_single(at::Tensor& output, at::Tensor& input,
                        const c10d::GatherOptions& options) override;
#endif
  WorkPtr scatter(Tensors& outputs, TensorLists& inputs,
                  const c10d::ScatterOptions& options) override;

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs,
                   const c10d::AllToAllOptions& options) override;
  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_splits,
                        std::vector<int64_t>& input_splits,
                        const c10d::AllToAllOptions& options) override;

  WorkPtr barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) override;

  WorkPtr send(Tensors& tensors, int destination, int tag) override;
  WorkPtr recv(Tensors& tensors, int source, int tag) override;
  WorkPtr recvAnysource(Tensors& tensors, int tag) override;

  [[nodiscard]] bool supportsCoalescing() const override;
  void startCoalescing() override;
  WorkPtr endCoalescing() override;

  [[nodiscard]] bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> split(
      const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
      const c10::intrusive_ptr<c10d::Backend::Options>& options) override;

  [[nodiscard]] bool supportsShrinking() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> shrink(
      const std::vector<int64_t>& excluded, int flags,
      const c10::intrusive_ptr<c10d::Backend::Options>& options) override;

  // Makes this group a dependent of the world that `parent` is or belongs to. See Recovery.
  void join_world_of(const Backend& parent);

#ifdef C10D_BACKEND_HAS_RECONFIGURE
  [[nodiscard]] bool supportsReconfigure() const override { return true; }
  [[nodiscard]] c10d::ReconfigureHandle get_reconfigure_handle() const override;
  WorkPtr reconfigure(const c10d::ReconfigureOptions& options) override;
#endif

  // Lets DDP's buckets and FSDP2's buffers come from mycoll's allocator, for zero-copy calls.
  bool supportsTensorAlloc(c10::DeviceIndex device) override {
    return device >= 0 && is_built_with_cuda();
  }
  at::Tensor allocateTensor(long size, at::TensorOptions options) override;
  std::shared_ptr<c10::Allocator> getMemAllocator() override;

  void eagerConnectSingleDevice(at::Device device) override;

  // NOLINTNEXTLINE(readability-const-return-type): torch declares it so.
  [[nodiscard]] const std::string getBackendName() const override { return "mycoll"; }
  c10::intrusive_ptr<c10d::Backend::Options> getBackendOptions() override;
  void enableCollectivesTiming() override { dispatcher_->time_cuda_work(); }
  void setSequenceNumberForGroup() override {}  // Every rank starts at zero.
  uint64_t getSequenceNumberForGroup() override {
    return dispatcher_->latest_call(c10d::OpType::UNKNOWN).number;
  }
  void setTimeout(std::chrono::milliseconds timeout) override;
  c10d::ErrorType getError() override;
  void abort() override;
  void shutdown() override;

  void registerOnCompletionHook(CompletionHooks::Hook&& hook) override;
  void waitForPendingWorks() override;
  [[nodiscard]] bool supportsTimeEstimation() const override { return true; }

  // These override virtuals that only newer versions of torch have.
  // NOLINTBEGIN(modernize-use-override, clang-diagnostic-inconsistent-missing-override)
  void startTimeEstimate() { dispatcher_->begin_estimate(); }
  float endTimeEstimate();
  void addEphemeralTimeout(const std::chrono::milliseconds& timeout);
  void suspend();
  void resume();
  std::unordered_map<std::string, uint64_t> getMemoryStats();
  [[nodiscard]] bool supportsAbortHooks() const { return true; }
  void registerAbortHook(int64_t id, std::function<void()> hook) {
    dispatcher_->group().abort_hooks->add(id, std::move(hook));
  }
  void unregisterAbortHook(int64_t id) { dispatcher_->group().abort_hooks->remove(id); }
  // NOLINTEND(modernize-use-override, clang-diagnostic-inconsistent-missing-override)

 private:
  // Checks a call, and then runs it, starts it or adds it to the open batch. `describe` returns the
  // call's Operation, or several. `options` has the fields `asyncOp` and `timeout`.
  template <class CallOptions, class Describe>
  WorkPtr submit(c10d::OpType type, const CallOptions& options, const Describe& describe);
  // The batch that this thread has opened with startCoalescing(), or null.
  c10::intrusive_ptr<Batch> open_batch();
  // Returns when all ranks of `subgroup` have joined it.
  c10::intrusive_ptr<c10d::Backend> make_child(const Subgroup& subgroup,
                                               std::chrono::milliseconds timeout,
                                               const std::string& name);

  std::shared_ptr<Dispatcher> dispatcher_;
  std::shared_ptr<void> callback_thread_;  // From CallbackPool::retain().
  c10::intrusive_ptr<c10d::Store> store_;
  std::weak_ptr<Communicator> world_ = shared_communicator();  // Whose ranks our global ranks are.
  bool awaits_reconfigure_;
  // Where this rank serves a store for reconfigure(), as text. Set by the first handle.
  mutable std::string own_store_;
  mutable std::once_flag opens_own_store_;
  std::optional<at::Device> eager_device_;  // Subgroups are set up for it in advance too.
  // The latest split() and its store, so that a repeat returns the same backend. Some versions of
  // torch split once for each device, and keep only the first result.
  c10::weak_intrusive_ptr<c10d::Store> last_split_store_{c10::intrusive_ptr<c10d::Store>()};
  c10::weak_intrusive_ptr<c10d::Backend> last_split_{c10::intrusive_ptr<c10d::Backend>()};
  std::mutex batch_mutex_;
  c10::intrusive_ptr<Batch> batch_;
};

}  // namespace mycoll::backend
