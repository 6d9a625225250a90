// The CUDA executor that runs each call as one kernel.

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "engine/cuda_executor.h"
#include "engine/cuda_links.h"
#include "engine/fusion.h"
#include "engine/launch_builder.h"
#include "engine/message_order.h"
#include "engine/policies.h"
#include "engine/stream_order.h"

namespace mycoll {
namespace {

constexpr uint64_t kTimedFrom = 4 << 20;

struct LoadedKernels {
  CUfunction interpreter;
  std::array<CUfunction, kAlgorithms.size()> direct;  // Null where there is none.
};

CUfunction load(const void* kernel) {
  if (kernel == nullptr) return nullptr;
  cudaFuncAttributes attributes{};
  cuda::check(cudaFuncGetAttributes(&attributes, kernel), "loading mycoll's kernels");
  CUfunction function = nullptr;
  cuda::check(cudaGetFuncBySymbol(&function, kernel), "cudaGetFuncBySymbol");
  return function;
}

// Loading a kernel lazily can wait for the GPU to drain, and so for a kernel that waits for us.
std::array<LoadedKernels, kDtypeCount> load_kernels(int ranks) {
  std::array<LoadedKernels, kDtypeCount> loaded{};
  for (int index = 0; index < kDtypeCount; ++index) {
    const auto dtype = static_cast<Dtype>(index);
    loaded.at(index).interpreter = load(fused_kernel(dtype));
    for (const Algorithm algorithm : kAlgorithms) {
      loaded.at(index).direct.at(static_cast<size_t>(algorithm)) =
          load(direct_kernel(dtype, ranks, algorithm));
    }
  }
  return loaded;
}

// Through the driver, which unlike the runtime can pass less than the argument's declared size.
void launch(CUfunction kernel, LaunchShape shape, const StreamState& on) {
  std::array<void*, 5> argument{CU_LAUNCH_PARAM_BUFFER_POINTER, shape.argument,
                                CU_LAUNCH_PARAM_BUFFER_SIZE, &shape.argument_bytes,
                                CU_LAUNCH_PARAM_END};
  cuda::check(cuda::driver().cuLaunchKernel(kernel, shape.blocks, 1, 1, shape.worker_threads,
                                            shape.workers_per_block, 1, 0, on.stream, nullptr,
                                            argument.data()),
              "cuLaunchKernel");
}

struct Planning {
  Planning(int rank, const Policy& policy, Wiring wiring)
      : scheduler(policy, std::move(wiring)), planner(rank, scheduler, Order::kCuda) {}

  Scheduler scheduler;
  Planner planner;
};

// The executor's state, all of which needs the device's context, even to be destroyed.
class Launcher {
 public:
  Launcher(int device, const Machine& machine, Neighbours& neighbours, Health& health,
           SeatExchange exchange)
      : health_(health),
        roster_(health.roster()),
        settings_(neighbours.settings()),
        kernels_(load_kernels(roster_.ranks)),
        links_(device, machine, neighbours, health),
        exchange_(std::move(exchange)),
        builder_(settings_.tuning.cuda_argument_limit),
        next_number_(settings_.tuning.first_call_number),
        message_orders_(2 * static_cast<size_t>(roster_.ranks)) {}

  [[nodiscard]] const CudaLinks& links() const { return links_; }

  // Its lanes and its wiring depend on every peer's GPU.
  Planning& collective_planning(const Call& next) {
    if (!collectives_) {
      const Subject subject{summary_of(next, next_number_, Order::kCuda),
                            health_.is_program_thread()};
      links_.connect(links_.hosts().mates_of(roster_.rank), subject);
      collectives_.emplace(roster_.rank, policy_for(links_.collective_header().links),
                           Wiring(links_.hosts(), exchange_(links_.seat(), subject)));
    }
    return *collectives_;
  }

  void launch_collectives(std::span<const Call> calls, const StreamState& on) {
    uint32_t number = next_number_;
    for (const Call& call : calls) note(call, number++);
    Planner& planner = collective_planning(calls.front()).planner;
    std::vector<Job> jobs;
    for (const Call& call : calls) {
      jobs.push_back(planner.prepare(call, next_number_++));
      lane_cursor_.place(call, jobs.back());
    }
    size_t peers = roster_.ranks - 1;
    // Otherwise the plans name just the ranks that are connected already.
    if (links_.remotes() != nullptr || settings_.algorithm == Algorithm::kPairwise) {
      std::vector<int> named = peers_of(jobs);
      peers = named.size();
      get_ready_for(std::move(named), jobs.front().subject);
    }

    collective_order_.before_launch(on);
    for (size_t done = 0; done < calls.size();) {
      done += launch_leading(calls.subspan(done), std::span(jobs).subspan(done), peers, on);
    }
    collective_order_.after_launch(on);
  }

  void launch_messages(std::span<const Call> calls, const StreamState& on) {
    std::vector<int> peers;
    for (const Call& call : calls) {
      note(call, 0);
      peers.push_back(static_cast<int>(call.root));
    }
    get_ready_for(std::move(peers), {summary_of(calls.front(), 0, Order::kCuda)});

    const std::vector<Exchange> exchanges = in_turns(calls, roster_);
    for (size_t done = 0; done < exchanges.size();) {
      done += launch_leading(std::span(exchanges).subspan(done), on);
    }
  }

  [[nodiscard]] bool is_idle() const {
    return collective_order_.is_idle() &&
           std::ranges::all_of(message_orders_, &StreamOrder::is_idle) &&
           (links_.remotes() == nullptr || links_.remotes()->has_dispatched_all());
  }

 private:
  void note(const Call& call, uint32_t number) {
    health_.begin_cuda_call(summary_of(call, number, Order::kCuda), call.bytes());
  }

  void get_ready_for(std::vector<int> peers, const Subject& subject) {
    std::erase_if(peers, [&](int peer) { return links_.is_connected(peer); });
    if (!peers.empty()) links_.connect(peers, subject);
    if (links_.remotes() != nullptr) ProxyThread::wake_all();
  }

  // Launches one kernel, and returns how many of the calls it covers.
  size_t launch_leading(std::span<const Call> calls, std::span<const Job> jobs, size_t most_peers,
                        const StreamState& on) {
    const Call& call = calls.front();
    const Job& job = jobs.front();
    LaunchHeader header = links_.collective_header();
    header.first_lane = static_cast<uint16_t>(job.first_lane);
    header.op = job.reduction.op;
    header.factor = job.reduction.factor;
    header.factor_address = job.reduction.device_factor;
    header.streaming = job.total_bytes() >= settings_.tuning.cuda_streaming_from;
    header.is_timed = call.bytes() >= kTimedFrom;
    builder_.begin(header);
    const size_t count = fusable_count(calls, jobs, builder_.room(most_peers));
    const std::span<const Peer> peers = links_.collective_peers();
    const GridLimits grid = links_.collective_grid();
    const auto interpret = [&](const LaunchShape& shape) {
      launch(kernels_for(job.dtype).interpreter, shape, on);
    };

    if (call.copy_in) call.copy_in();
    if (count > 1) {
      for (const Job& fused : jobs.first(count)) builder_.add(fused, 0);
      interpret(builder_.finish(peers, grid));
    } else if (CUfunction kernel = direct_kernel_for(call, job)) {
      DirectLaunch direct;
      direct.header = header;
      direct.header.is_timed = false;
      launch(kernel, build_direct(direct, job, roster_.rank, peers, grid), on);
    } else {
      builder_.launch_alone(header, job, peers, grid, interpret);
    }
    if (call.copy_out) call.copy_out();
    return count;
  }

  // The same for exchanges.
  size_t launch_leading(std::span<const Exchange> exchanges, const StreamState& on) {
    LaunchHeader header = links_.message_header();
    header.is_timed = exchanges[0][0]->bytes() >= kTimedFrom;
    builder_.begin(header);
    const size_t message_bytes = program_bytes_of(prepare_message(*exchanges[0][0]));  // Of any.
    std::vector<const Call*> included;
    std::vector<size_t> rows;  // The link that each serves.
    size_t count = 0;
    for (; count < exchanges.size() && exchanges[count].size() * message_bytes <= builder_.room(2);
         ++count) {
      for (const Call* call : exchanges[count]) {
        const auto row =
            static_cast<uint32_t>(std::ranges::find(rows, link_of(*call)) - rows.begin());
        if (row == rows.size()) rows.push_back(link_of(*call));
        builder_.add(prepare_message(*call), row);
        included.push_back(call);
      }
    }

    for (const size_t link : rows) message_orders_[link].before_launch(on);
    for (const Call* call : included) {
      if (call->copy_in) call->copy_in();
    }
    launch(kernels_for(Dtype::kOpaque).interpreter,
           builder_.finish(links_.message_peers(), links_.message_grid()), on);
    for (const Call* call : included) {
      if (call->copy_out) call->copy_out();
    }
    for (const size_t link : rows) message_orders_[link].after_launch(on);
    return count;
  }

  // As with NCCL, tags play no part: messages match in order.
  Job prepare_message(const Call& call) {
    LinkLayout layout = links_.message_header().links;
    layout.lanes = links_.message_lanes_to(static_cast<int>(call.root));
    auto known = messages_.find(layout.lanes);
    if (known == messages_.end()) {
      // The two ends do not know each other's seats, so both plan for a nominal pair.
      Policy policy = policy_for(layout);
      policy.forced = Algorithm::kOneShot;
      known =
          messages_.try_emplace(layout.lanes, roster_.rank, policy, Wiring(Hosts::one(2))).first;
    }
    return known->second.planner.prepare(call, 0);
  }

  [[nodiscard]] Policy policy_for(const LinkLayout& layout) const {
    return cuda_policy(settings_, links_.hosts(), layout);
  }

  [[nodiscard]] CUfunction direct_kernel_for(const Call& call, const Job& job) const {
    const bool suits = call.collective == Collective::kAllReduce &&
                       settings_.tuning.cuda_specialise != 0 &&
                       suits_direct(job, links_.collective_grid());
    return suits ? kernels_for(job.dtype).direct.at(static_cast<size_t>(job.plan().algorithm))
                 : nullptr;
  }

  [[nodiscard]] const LoadedKernels& kernels_for(Dtype dtype) const {
    return kernels_.at(static_cast<size_t>(dtype));
  }

  Health& health_;
  const Roster& roster_;
  const Settings& settings_;
  std::array<LoadedKernels, kDtypeCount> kernels_;
  CudaLinks links_;
  SeatExchange exchange_;
  LaunchBuilder builder_;
  std::optional<Planning> collectives_;
  uint32_t next_number_;
  LaneCursor lane_cursor_;
  StreamOrder collective_order_;
  std::map<uint32_t, Planning> messages_;    // By the number of lanes.
  std::vector<StreamOrder> message_orders_;  // By link_of.
};

class FusedExecutor final : public CudaExecutor {
 public:
  FusedExecutor(int device, const Machine& machine, Neighbours& neighbours, Health& health,
                const SeatExchange& exchange)
      : context_(device) {
    const cuda::Context::Scope scope(context_);
    const cuda::OutsideCapture outside_capture;
    launcher_ = std::make_unique<Launcher>(device, machine, neighbours, health, exchange);
  }

  ~FusedExecutor() override {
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
    return launcher_->collective_planning(next).scheduler;
  }

  void launch_collectives(std::span<const Call> calls, StreamHandle stream) override {
    const cuda::Context::Scope scope(context_);
    launcher_->launch_collectives(calls, StreamState(static_cast<cudaStream_t>(stream)));
  }

  void launch_messages(std::span<const Call> calls, StreamHandle stream) override {
    const cuda::Context::Scope scope(context_);
    launcher_->launch_messages(calls, StreamState(static_cast<cudaStream_t>(stream)));
  }

  Duration busy_time() override {
    const cuda::Context::Scope scope(context_);
    const cuda::OutsideCapture outside_capture;
    return launcher_->links().busy_time();
  }

  bool is_idle() override {
    const cuda::Context::Scope scope(context_);
    const cuda::OutsideCapture outside_capture;
    return launcher_->is_idle();
  }

  bool hang_up() override {
    const CudaRemotes* remotes = launcher_->links().remotes();
    return remotes == nullptr || remotes->hang_up();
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
                                                 Neighbours& neighbours, Health& health,
                                                 const SeatExchange& exchange) {
  check_cuda_limits(neighbours.settings(), neighbours.hosts_for(Topic::kDeviceLinks));
  return std::make_unique<FusedExecutor>(device, machine, neighbours, health, exchange);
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
