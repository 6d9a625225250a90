// Numbers a group's CUDA calls, keeps them in order, and hands each to one of two executors.

#include "engine/cuda/executor.h"

#include <dlfcn.h>

#include <algorithm>
#include <optional>

#include "engine/cuda/fused/executor.h"
#include "engine/cuda/stream/executor.h"
#include "engine/executor_profiles.h"

namespace mycoll {
namespace {

// The state of a DeviceExecutor. The device's context must be current for its CUDA calls, including
// those of its destructor.
class Launcher {
 public:
  Launcher(int device, const Machine& machine, GroupContext& context, TopologyExchange exchange)
      : context_(context),
        health_(context.health()),
        settings_(context.group().settings),
        kernels_(health_.members().ranks, settings_.tuning.cuda_overlaps_launches != 0),
        links_(device, machine, context),
        exchange_(std::move(exchange)),
        fused_(links_, kernels_, context),
        next_number_(settings_.tuning.first_call_number) {}

  [[nodiscard]] const CudaLinks& links() const { return links_; }

  Scheduler& scheduler_for(const Call& next) {
    set_up_collectives(next);
    StreamExecutor* stream = stream_executor_for(next);
    return stream != nullptr ? stream->scheduler() : fused_.scheduler();
  }

  void launch_collectives(std::span<const Call> calls, const StreamState& on) {
    uint32_t number = next_number_;
    for (const Call& call : calls) record(call, number++);
    set_up_collectives(calls.front());
    order_.before_launch(on);
    while (!calls.empty()) {
      size_t count = 1;
      if (StreamExecutor* stream = stream_executor_for(calls.front())) {
        stream->launch(calls.front(), next_number_, on);
        ++stream_ordered_calls_;
      } else {
        while (count < calls.size() && stream_executor_for(calls[count]) == nullptr) ++count;
        fused_.launch_collectives(calls.first(count), next_number_, on.stream);
      }
      next_number_ += count;
      calls = calls.subspan(count);
    }
    order_.after_launch(on);
  }

  void launch_messages(std::span<const Call> calls, const StreamState& on) {
    for (const Call& call : calls) record(call, 0);
    fused_.launch_messages(calls, on);
  }

  [[nodiscard]] CudaTotals totals() const {
    const GroupState state = links_.read_state();
    return {Duration(state.busy), state.zero_copy_calls, stream_ordered_calls_};
  }

  [[nodiscard]] bool is_idle() const {
    return order_.is_idle() && fused_.are_messages_done() &&
           (links_.remotes() == nullptr || links_.remotes()->has_dispatched_all());
  }

 private:
  void record(const Call& call, uint32_t number) {
    health_.begin_cuda_call(summary_of(call, number, Sequence::kCuda), call.bytes());
  }

  // At the first collective, connects the host's ranks and exchanges topologies. This cannot happen
  // earlier: the number of lanes, the plans and the choice of executor depend on every peer's GPU.
  void set_up_collectives(const Call& first) {
    if (is_set_up_) return;
    const cuda::OutsideCapture outside_capture;
    const AwaitedCall awaited{summary_of(first, next_number_, Sequence::kCuda),
                              health_.is_creating_thread()};
    const Hosts& hosts = links_.hosts();
    links_.connect(hosts.local_peers_of(health_.members().rank), awaited);
    links_.allocate_scratch();
    const GroupTopology topology(hosts, exchange_(links_.rank_topology(), awaited));
    fused_.plan_for(topology);

    const Executor requested = settings_.executor;
    streams_all_ = requested == Executor::kStream ||
                   (requested != Executor::kFused && links_.is_time_sliced());
    if (hosts.count() == 1 && hosts.ranks() > 1 && links_.has_stream_waits() &&
        (streams_all_ || requested == Executor::kOverlap)) {
      stream_ = std::make_unique<StreamExecutor>(links_, kernels_, context_, topology, awaited);
    }
    is_set_up_ = true;
  }

  // The stream-ordered executor if it is to run `call`, or null if the fused one is. All ranks must
  // choose alike, so the choice cannot depend on whether a call is async.
  [[nodiscard]] StreamExecutor* stream_executor_for(const Call& call) const {
    if (streams_all_ || !stream_) return stream_.get();
    const bool is_large =
        are_all_sizes_known(call.collective) && call.bytes() >= settings_.tuning.stream_from;
    return is_large ? stream_.get() : nullptr;
  }

  GroupContext& context_;
  Health& health_;
  const Settings& settings_;
  KernelLibrary kernels_;
  CudaLinks links_;
  TopologyExchange exchange_;
  FusedExecutor fused_;
  std::unique_ptr<StreamExecutor> stream_;
  bool is_set_up_ = false;
  bool streams_all_ = false;
  uint32_t next_number_;
  uint64_t stream_ordered_calls_ = 0;
  StreamOrder order_;
};

// Makes the device's context current around the Launcher's CUDA calls.
class DeviceExecutor final : public CudaExecutor {
 public:
  DeviceExecutor(int device, const Machine& machine, GroupContext& group_context,
                 const TopologyExchange& exchange)
      : context_(device) {
    const cuda::Context::Scope scope(context_);
    const cuda::OutsideCapture outside_capture;
    launcher_ = std::make_unique<Launcher>(device, machine, group_context, exchange);
  }

  ~DeviceExecutor() override {
    try {
      const cuda::Context::Scope scope(context_);
      const cuda::OutsideCapture outside_capture;
      cudaDeviceSynchronize();  // A replayed graph may still be using the links.
      launcher_.reset();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the driver has shut down already.
    }
  }

  [[nodiscard]] int device() const override { return context_.device(); }

  Scheduler& scheduler(const Call& next) override {
    const cuda::Context::Scope scope(context_);
    return launcher_->scheduler_for(next);
  }

  void launch_collectives(std::span<const Call> calls, StreamHandle stream) override {
    const cuda::Context::Scope scope(context_);
    launcher_->launch_collectives(calls, StreamState(static_cast<cudaStream_t>(stream)));
  }

  void launch_messages(std::span<const Call> calls, StreamHandle stream) override {
    const cuda::Context::Scope scope(context_);
    launcher_->launch_messages(calls, StreamState(static_cast<cudaStream_t>(stream)));
  }

  CudaTotals totals() override {
    const cuda::Context::Scope scope(context_);
    const cuda::OutsideCapture outside_capture;
    return launcher_->totals();
  }

  bool is_idle() override {
    const cuda::Context::Scope scope(context_);
    const cuda::OutsideCapture outside_capture;
    return launcher_->is_idle();
  }

  bool shut_down() override {
    const CudaRemotes* remotes = launcher_->links().remotes();
    return remotes == nullptr || remotes->shut_down();
  }

  [[nodiscard]] std::string_view transport_to(int peer) const override {
    return launcher_->links().transport_to(peer);
  }

 private:
  cuda::Context context_;
  std::unique_ptr<Launcher> launcher_;
};

}  // namespace

std::unique_ptr<CudaExecutor> make_cuda_executor(int device, const Machine& machine,
                                                 GroupContext& group_context,
                                                 const TopologyExchange& exchange) {
  check_cuda_limits(group_context.group().settings, group_context.group().cuda_hosts);
  return std::make_unique<DeviceExecutor>(device, machine, group_context, exchange);
}

void run_after(int device, StreamHandle stream, std::function<void()> action) {
  using Action = std::function<void()>;
  const cuda::Context context(device);
  const cuda::Context::Scope scope(context);
  const StreamState on(static_cast<cudaStream_t>(stream));
  if (on.capture != 0) return action();
  const auto run_and_delete = [](void* owned) {
    (*std::unique_ptr<Action>(static_cast<Action*>(owned)))();
  };
  cuda::check(cudaLaunchHostFunc(on.stream, run_and_delete, new Action(std::move(action))),
              "cudaLaunchHostFunc");
}

bool is_built_with_cuda() { return true; }

uint64_t try_dma_buf_export(int device, size_t bytes) {
  const cuda::Context context(device);
  const cuda::Context::Scope scope(context);
  const ExportedMemory memory(device, bytes);
  return std::max<off_t>(lseek(memory.describe().dma_buf, 0, SEEK_END), 0);
}

bool has_cuda_context() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return false;
  dlclose(library);
  CUcontext current = nullptr;
  return cuda::driver().cuCtxGetCurrent(&current) == CUDA_SUCCESS && current != nullptr;
}

}  // namespace mycoll
