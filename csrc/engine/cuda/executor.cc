// Numbers a group's CUDA calls, keeps them in order, and hands each to one of two executors.

#include "engine/cuda/executor.h"

#include <dlfcn.h>

#include <algorithm>
#include <optional>
#include <thread>

#include "engine/cuda/device/shared_device.h"
#include "engine/cuda/fused/executor.h"
#include "engine/cuda/stream/executor.h"
#include "engine/executor_profiles.h"
#include "os/thread.h"

namespace mycoll {
namespace {

// The state of a DeviceExecutor. The device's context must be current while it is made, used or
// destroyed.
struct Parts {
  Parts(SharedDevice& device, const Machine& machine, GroupContext& context, std::mutex& held)
      : kernels(context.group().members.ranks,
                context.group().settings.tuning.cuda_overlaps_launches != 0),
        links(device.context.device(), machine, context, device.budget, held),
        fused(links, kernels, device.budget, context),
        order(device.budget) {}

  KernelLibrary kernels;
  CudaLinks links;
  FusedExecutor fused;
  std::unique_ptr<StreamExecutor> stream;  // Null unless some collectives are stream-ordered.
  StreamOrder order;                       // Of the collectives.
};

// Makes a context current, and permits any CUDA call even while a stream is being captured.
struct SetUpScope {
  explicit SetUpScope(const cuda::Context& context) : scope(context) {}

  cuda::Context::Scope scope;
  cuda::OutsideCapture outside_capture;
};

SharedDevice& shared_device(int device) {
  const cuda::Context context(device);
  const SetUpScope scope(context);
  return SharedDevice::of(device);
}

class DeviceExecutor final : public CudaExecutor {
 public:
  DeviceExecutor(int device, const Machine& machine, GroupContext& context,
                 TopologyExchange exchange, std::mutex& held)
      : device_(shared_device(device)),
        context_(context),
        health_(context.health()),
        settings_(context.group().settings),
        exchange_(std::move(exchange)),
        held_(held),
        next_number_(settings_.tuning.first_call_number) {
    const SetUpScope scope(device_.context);
    parts_ = std::make_unique<Parts>(device_, machine, context, held);
    device_.streams.expect(stream_users());
    device_.fill_streams_if_idle();
  }

  // Waits for this group's kernels alone, since another group's may be waiting for this thread.
  ~DeviceExecutor() override {
    device_.streams.expect(-stream_users());
    try {
      const SetUpScope scope(device_.context);
      while (!parts_->order.is_idle() || !parts_->fused.are_messages_done()) {
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
      parts_.reset();
      device_.budget.if_idle(cuda::release_unused_memory);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the driver has shut down already.
    }
  }

  [[nodiscard]] int device() const override { return device_.context.device(); }

  void connect() override {
    const cuda::Context::Scope scope(device_.context);
    set_up_collectives(AwaitedCall::start_up());
  }

  std::shared_ptr<void> lease_stream(const Call& first) override {
    const cuda::Context::Scope scope(device_.context);
    device_.fill_streams_if_idle();
    return device_.streams.lease(
        is_point_to_point(first.collective) ? &parts_->fused.order_of(first) : &parts_->order);
  }

  Scheduler& scheduler(const Call& next) override {
    const cuda::Context::Scope scope(device_.context);
    set_up_for(next);
    StreamExecutor* stream = stream_executor_for(next);
    return stream != nullptr ? stream->scheduler() : parts_->fused.scheduler(next);
  }

  void launch_collectives(std::span<const Call> calls, StreamHandle stream) override {
    const cuda::Context::Scope scope(device_.context);
    const StreamState on(static_cast<cudaStream_t>(stream));
    uint32_t number = next_number_;
    for (const Call& call : calls) record(call, number++);
    set_up_for(calls.front());
    while (!calls.empty()) {
      size_t count = 1;
      if (stream_executor_for(calls.front()) != nullptr) {
        launch_stream_ordered(calls.front(), on);
      } else {
        while (count < calls.size() && stream_executor_for(calls[count]) == nullptr) ++count;
        parts_->fused.launch_collectives(calls.first(count), next_number_, parts_->order, on);
      }
      next_number_ += count;
      calls = calls.subspan(count);
    }
  }

  MessageTicket launch_messages(std::span<const Call> calls, StreamHandle stream) override {
    const cuda::Context::Scope scope(device_.context);
    for (const Call& call : calls) record(call, 0);
    return parts_->fused.launch_messages(calls, StreamState(static_cast<cudaStream_t>(stream)));
  }

  [[nodiscard]] MessageTicket all_messages() const override { return parts_->fused.all_messages(); }

  CudaTotals totals() override {
    const SetUpScope scope(device_.context);
    const GroupState state = parts_->links.read_state();
    return {Duration(state.busy), state.zero_copy_calls, stream_ordered_calls_};
  }

  // The messages are asked first: the proxy has all of their data only once they have ended.
  bool is_idle() override {
    const cuda::Context::Scope scope(device_.context);
    return parts_->fused.are_messages_done() && is_idle_but_for_messages();
  }

  bool is_idle_but_for_messages() override {
    const cuda::Context::Scope scope(device_.context);
    const CudaRemotes* remotes = parts_->links.remotes();
    return parts_->order.is_idle() && (remotes == nullptr || remotes->has_dispatched_all());
  }

  std::vector<PendingLink> take_pending_links() override {
    const cuda::Context::Scope scope(device_.context);
    return parts_->fused.take_pending_links();
  }

  void suspend() override {
    const SetUpScope scope(device_.context);
    parts_->links.suspend();
    if (parts_->stream) parts_->stream->connector().suspend();
  }

  void resume() override {
    const SetUpScope scope(device_.context);
    const AwaitedCall awaited = AwaitedCall::start_up();
    parts_->links.resume(awaited);
    if (parts_->stream) parts_->stream->connector().resume(parts_->links.wait_policy(awaited));
  }

  [[nodiscard]] CudaMemory memory() const override {
    CudaMemory memory = parts_->links.memory();
    if (parts_->stream) memory.suspendable += parts_->stream->connector().device_bytes();
    return memory;
  }

  bool shut_down() override {
    const CudaRemotes* remotes = parts_->links.remotes();
    return remotes == nullptr || remotes->shut_down();
  }

  [[nodiscard]] std::string_view transport_to(int peer) const override {
    return parts_->links.transport_to(peer);
  }

 private:
  // The collectives, and a sending and a receiving link for each peer.
  [[nodiscard]] int stream_users() const { return 2 * health_.members().ranks - 1; }

  void record(const Call& call, uint32_t number) {
    health_.begin_cuda_call(summary_of(call, number, Sequence::kCuda), call.bytes(), call.timeout);
  }

  void set_up_for(const Call& next) {
    if (is_set_up_) return;
    set_up_collectives(
        {summary_of(next, next_number_, Sequence::kCuda), health_.is_creating_thread()});
  }

  // Connects the host's ranks and exchanges topologies. The number of lanes, the plans and the
  // choice of executor depend on every peer's GPU.
  void set_up_collectives(const AwaitedCall& awaited) {
    if (is_set_up_) return;
    const cuda::OutsideCapture outside_capture;
    CudaLinks& links = parts_->links;
    const Hosts& hosts = links.hosts();
    links.connect(hosts.local_peers_of(health_.members().rank), LinkUse::kCollectives, awaited);
    const GroupTopology topology(hosts, exchange_unlocked(links.rank_topology(), awaited));
    links.fit_to(topology, context_, awaited);
    parts_->fused.plan_for(topology);

    const Executor requested = settings_.executor;
    streams_all_ =
        requested == Executor::kStream || (requested != Executor::kFused && links.is_time_sliced());
    if (hosts.count() == 1 && hosts.ranks() > 1 && links.has_stream_waits() &&
        (streams_all_ || requested == Executor::kOverlap)) {
      parts_->stream =
          std::make_unique<StreamExecutor>(links, parts_->kernels, context_, topology, awaited);
    }
    is_set_up_ = true;
  }

  std::vector<RankTopology> exchange_unlocked(const RankTopology& own, const AwaitedCall& awaited) {
    const Unlocked unlocked(&held_);
    return exchange_(own, awaited);
  }

  // The stream-ordered executor if it is to run `call`, or null if the fused one is. All ranks must
  // choose alike, so the choice cannot depend on whether a call is async.
  [[nodiscard]] StreamExecutor* stream_executor_for(const Call& call) const {
    if (streams_all_ || !parts_->stream) return parts_->stream.get();
    const bool is_large =
        are_all_sizes_known(call.collective) && call.bytes() >= settings_.tuning.stream_from;
    return is_large ? parts_->stream.get() : nullptr;
  }

  void launch_stream_ordered(const Call& call, const StreamState& on) {
    // Its kernels wait for nothing, and so hold no SM for long.
    const SmBudget::Grant grant(std::array{parts_->order.claim()},
                                {0, 0, false, on.stream, on.capture});
    parts_->order.before_launch(on);
    parts_->stream->launch(call, next_number_, on);
    parts_->order.after_launch(on);
    ++stream_ordered_calls_;
  }

  SharedDevice& device_;
  GroupContext& context_;
  Health& health_;
  const Settings& settings_;
  TopologyExchange exchange_;
  std::mutex& held_;
  std::unique_ptr<Parts> parts_;
  bool is_set_up_ = false;
  bool streams_all_ = false;
  uint32_t next_number_;
  uint64_t stream_ordered_calls_ = 0;
};

}  // namespace

std::unique_ptr<CudaExecutor> make_cuda_executor(int device, const Machine& machine,
                                                 GroupContext& group_context,
                                                 const TopologyExchange& exchange,
                                                 std::mutex& held) {
  check_cuda_limits(group_context.group().settings, group_context.group().cuda_hosts);
  return std::make_unique<DeviceExecutor>(device, machine, group_context, exchange, held);
}

void check_device(int device) {
  const cuda::Context context(device);
  const SetUpScope scope(context);
  const cudaError_t state = cudaStreamQuery(cuda::set_up_stream(device).get());
  if (state != cudaErrorNotReady) cuda::check(state, "a CUDA kernel");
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
