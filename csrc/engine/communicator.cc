#include "engine/communicator.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "engine/cpu/executor.h"
#include "engine/cuda/monitor.h"
#include "engine/cuda/shared_executor.h"
#include "engine/executor_profiles.h"
#include "engine/membership/recovery.h"

namespace mycoll {

// The parts of a communicator that background threads use, and may briefly keep alive.
class Communicator::Core final : public ProgressThread::Client, public CudaMonitor::Client {
 public:
  Core(Store& store, GroupOptions& options)
      : context(store, options.members, options.settings, options.timeout,
                std::move(options.hooks)),
        progress(ProgressThread::instance()),
        health(context.health()),
        cpu(connect(options.local_transport)) {
    // Rank 0 must not reuse or destroy the store before all ranks are done with it, hence a
    // barrier. On one host, having connected the CPU links to every rank proves that already.
    if (context.network() != nullptr) {
      const auto barrier = std::make_shared<Request>(out_of_band_barrier(), nullptr);
      barrier->call.on_behalf_of = AwaitedCall::start_up();
      cpu.submit(barrier);
      cpu.wait(barrier, Clock::time_point::max());
      if (barrier->error) std::rethrow_exception(barrier->error);
    }
    context.finish_start_up();
  }

  Activity poll() override { return cpu.poll(); }
  void tick() override { cpu.tick(); }

  // A device-side assert ends our kernels too, and peers would wait for them until their timeout.
  void check_cuda() override try {
    constexpr std::chrono::milliseconds kDeviceCheckInterval(250);
    poll_completions();
    if (Clock::now() < next_device_check_ || health.has_failed()) return;
    next_device_check_ = deadline_after(kDeviceCheckInterval);
    check_device(device);
  } catch (const Error& error) {
    health.report_fault(error);
  }

  void poll_completions() try {
    completions.poll([this] { return health.has_released_failed_kernels(); });
  } catch (const Error& error) {
    health.report_fault(error);
  }

  CudaCompletions completions;
  GroupContext context;
  ProgressThread& progress;
  Health& health;
  CpuExecutor cpu;
  Subgroups subgroups{context.group().members};
  Recovery recovery{context.health(), context.group().id};
  int device = -1;  // Set before this becomes a client of the CudaMonitor.

 private:
  CpuExecutor connect(std::shared_ptr<LocalTransport> transport) try {
    return {context, std::move(transport)};
  } catch (const std::exception& error) {
    health.fail(error);  // Abort with the reason, or peers would only see us exit.
  }

  Clock::time_point next_device_check_;
};

Communicator::Communicator(Store& store, GroupOptions options)
    : machine_(options.machine), compression_(options.settings.compression) {
  const GroupRanks& members = options.members;
  require(members.ranks >= 1 && members.ranks <= kMaxRanks, "a group can have 1 to ", kMaxRanks,
          " ranks, not ", members.ranks);
  require(members.rank >= 0 && members.rank < members.ranks, "there is no rank ", members.rank,
          " in a group of ", members.ranks);
  core_ = std::make_shared<Core>(store, options);
  cuda_ = std::make_unique<SharedExecutor>(core_->health,
                                           std::bind_front(&Communicator::make_executor, this));
  try {
    core_->progress.add(core_);
  } catch (const Error& error) {
    core_->health.fail(error);
  }
}

Communicator::~Communicator() { close(Duration::zero()); }

const GroupRanks& Communicator::members() const { return core_->health.members(); }

const Hosts& Communicator::hosts() const { return core_->context.group().hosts; }

const Settings& Communicator::settings() const { return core_->context.group().settings; }

Subgroups& Communicator::subgroups() { return core_->subgroups; }

void Communicator::set_compression(Compression mode) {
  settings().check_compression(mode);
  compression_ = mode;
}

void Communicator::check_cpu_call(const Call& call) const { validate(call, members()); }

void Communicator::check_cuda_call(const Call& call, int device) const {
  validate(call, members());
  require(call.root != kAnyRank, "recv: a CUDA tensor needs a source rank");
  cuda_->check(call.collective, device);
}

std::unique_ptr<CudaExecutor> Communicator::make_executor(int device, std::mutex& held) {
  std::unique_ptr<CudaExecutor> executor =
      make_cuda_executor(device, *machine_, core_->context,
                         std::bind_front(&Communicator::exchange_topologies, this), held);
  core_->device = device;
  CudaMonitor::instance().add(core_);
  return executor;
}

// All-gathers the ranks' topologies. It runs out of band, because another thread may be making CPU
// collectives meanwhile.
std::vector<RankTopology> Communicator::exchange_topologies(RankTopology own,
                                                            const AwaitedCall& awaited) {
  std::vector<RankTopology> rank_topologies(members().ranks, own);
  Call call = all_gather_in_place(rank_topologies, members().rank);
  call.is_out_of_band = true;
  call.on_behalf_of = awaited;
  call.timeout = core_->health.timeout_of(awaited.summary.identity);
  run(std::move(call));
  return rank_topologies;
}

Algorithm Communicator::algorithm_for(const Call& call, std::optional<int> device) {
  const CallShape call_shape = call_shape_of(call);
  if (!device) return core_->cpu.scheduler().choose(call_shape).algorithm;
  return cuda_->use(call.collective, *device, [&](CudaExecutor& cuda) {
    return cuda.scheduler(call).choose(call_shape).algorithm;
  });
}

Duration Communicator::estimate(const Call& call, std::optional<int> device) {
  const CallShape call_shape = call_shape_of(call);
  const auto price = [&](Scheduler& scheduler) {
    const std::chrono::duration<double, std::micro> time(
        scheduler.candidates(call_shape).front().estimate.microseconds);
    return std::chrono::round<Duration>(time);
  };
  if (is_point_to_point(call.collective)) {
    const GroupInfo& group = core_->context.group();
    const Hosts& hosts = device ? group.cuda_hosts : group.cpu_hosts;
    const bool is_local =
        call.root == kAnyRank || hosts.share_host(members().rank, static_cast<int>(call.root));
    const GroupTopology pair(is_local ? Hosts::one(2) : Hosts::one_each(2));
    Scheduler scheduler(nominal_caps(settings(), pair, device.has_value(), call.collective), pair);
    return price(scheduler);
  }
  if (!device) return price(core_->cpu.scheduler());
  return cuda_->use(call.collective, *device,
                    [&](CudaExecutor& cuda) { return price(cuda.scheduler(call)); });
}

void Communicator::run(Call call) {
  check_cpu_call(call);
  call.blocks_program = core_->health.is_creating_thread();
  const auto request = std::make_shared<Request>(std::move(call), nullptr);
  request->is_awaited = true;
  core_->cpu.submit(request);
  wait(request);
  if (request->error) std::rethrow_exception(request->error);
}

RequestPtr Communicator::start(Call call, Request::Completion completion) {
  check_cpu_call(call);
  auto request = std::make_shared<Request>(std::move(call), std::move(completion));
  core_->cpu.submit(request);
  core_->progress.wake();
  return request;
}

bool Communicator::wait(const RequestPtr& request, Clock::time_point deadline) {
  return core_->cpu.wait(request, deadline);
}

void Communicator::mark_awaited(const RequestPtr& request) { core_->cpu.mark_awaited(request); }

void Communicator::wait_for_collectives(Clock::time_point deadline) {
  if (core_->cpu.wait_for_collectives(deadline)) cuda_->wait_for_collectives(deadline);
}

void Communicator::connect(int device) try {
  if (!core_->context.group().are_all_bound_to_gpus) return;
  cuda_->use(Collective::kBarrier, device, [](CudaExecutor& cuda) { cuda.connect(); });
} catch (const UsageError&) {  // NOLINT(bugprone-empty-catch): a CUDA call would report it.
}

std::shared_ptr<void> Communicator::lease_stream(const Call& first, int device) {
  return cuda_->use(first.collective, device,
                    [&](CudaExecutor& cuda) { return cuda.lease_stream(first); });
}

MessageTicket Communicator::launch(std::span<const Call> calls, int device, StreamHandle stream,
                                   CudaCompletions::Completion completion) {
  if (calls.empty()) return {};
  for (const Call& call : calls) check_cuda_call(call, device);
  return cuda_->use(calls[0].collective, device, [&](CudaExecutor& cuda) {
    std::unique_ptr<StreamEvent> start = completion ? record_event(device, stream, true) : nullptr;
    MessageTicket ticket;
    if (is_point_to_point(calls[0].collective)) {
      ticket = cuda.launch_messages(calls, stream);
    } else {
      cuda.launch_collectives(calls, stream);
    }
    if (completion) complete_after(device, stream, std::move(start), std::move(completion));
    return ticket;
  });
}

void Communicator::mark_awaited(const MessageTicket& ticket) { core_->health.mark_awaited(ticket); }

std::shared_ptr<void> Communicator::collectives_stream() {
  return cuda_->ask([](CudaExecutor& cuda) { return cuda.lease_stream(Call()); });
}

void Communicator::when_done(int device, StreamHandle stream,
                             CudaCompletions::Completion completion) {
  if (!cuda_device()) return completion(true, Duration::zero());  // Nothing has been launched.
  complete_after(device, stream, nullptr, std::move(completion));
}

void Communicator::complete_after(int device, StreamHandle stream,
                                  std::unique_ptr<StreamEvent> start,
                                  CudaCompletions::Completion completion) {
  std::unique_ptr<StreamEvent> end = record_event(device, stream, start != nullptr);
  if (!end) return completion(true, Duration::zero());
  core_->completions.add(stream, std::move(start), std::move(end), std::move(completion));
}

std::optional<int> Communicator::cuda_device() const { return cuda_->device(); }

void Communicator::suspend() {
  cuda_->suspend([this] { run(out_of_band_barrier()); });
}

void Communicator::resume() {
  cuda_->resume([this] { run(out_of_band_barrier()); });
}

bool Communicator::is_suspended() const { return cuda_->is_suspended(); }

CudaMemory Communicator::cuda_memory() const {
  return cuda_->ask([](const CudaExecutor& cuda) { return cuda.memory(); });
}

std::string Communicator::transport_to(int peer, bool on_cuda) const {
  require(peer >= 0 && peer < members().ranks, "there is no rank ", peer);
  if (!on_cuda) return std::string(core_->cpu.transport_to(peer));
  return cuda_->ask([&](const CudaExecutor& cuda) { return std::string(cuda.transport_to(peer)); });
}

void Communicator::throw_if_failed() const { core_->health.throw_if_failed(); }

void Communicator::throw_if_cuda_failed() const {
  if (core_->health.kernel_gave_up()) throw_if_failed();
}

std::optional<Report> Communicator::failure() const {
  return core_->health.has_failed() ? std::optional(core_->health.await_report()) : std::nullopt;
}

Duration Communicator::timeout() const { return core_->health.base_timeout(); }

void Communicator::extend_timeout(Duration extension) { core_->health.extend_timeout(extension); }

void Communicator::set_timeout(Duration timeout) { core_->health.set_timeout(timeout); }

std::vector<CallRecord> Communicator::last_calls(size_t count) const {
  return core_->health.detector().history().last(count);
}

Stats Communicator::stats() {
  FaultDetector& detector = core_->health.detector();
  const Traffic cpu = core_->context.cpu_meter().sent();
  const Traffic cuda = core_->context.cuda_meter().sent();
  Stats stats{detector.history().totals(),
              detector.waited(),
              std::nullopt,
              {cpu.plain_bytes + cuda.plain_bytes, cpu.wire_bytes + cuda.wire_bytes}};
  if (const Network* network = core_->context.network()) stats.outages = network->outages();
  stats.totals.time += cuda_totals().busy - cuda_busy_at_reset_.load();
  if (!core_->health.has_failed()) stats.straggler = detector.survey();
  return stats;
}

void Communicator::reset_stats() {
  core_->health.detector().history().reset_totals();
  core_->health.detector().forget_waits();
  core_->context.cpu_meter().reset_sent();
  core_->context.cuda_meter().reset_sent();
  if (Network* network = core_->context.network()) network->reset_outages();
  cuda_busy_at_reset_ = cuda_totals().busy;
}

CudaTotals Communicator::cuda_totals() { return cuda_->totals(); }

std::vector<int> Communicator::missing_ranks() const { return core_->recovery.missing_ranks(); }

void Communicator::add_dependent(const Communicator& group) {
  core_->recovery.add_dependent({group.core_, &group.core_->health});
}

Subgroup Communicator::agree_to_shrink(Store& store, std::span<const int> excluded,
                                       Duration timeout) {
  const std::vector<int> kept = core_->subgroups.ranks_without(excluded);
  core_->recovery.agree_to_shrink(store, excluded, timeout);
  return core_->subgroups.next(kept);
}

void Communicator::abort() {
  core_->health.abort({concat(members().name(members().rank), " aborted the group"), {}, true});
  core_->progress.wake();
}

void Communicator::abort(const std::string& report) {
  core_->health.abort({report});
  core_->progress.wake();
}

void Communicator::leave(Duration grace) {
  if (getpid() != owner_) return;
  Health& health = core_->health;
  const Clock::time_point deadline = deadline_after(grace);
  const bool has_drained =
      core_->cpu.finish_before_leaving(deadline) && cuda_->finish_before_leaving(deadline);
  if (!has_drained) {
    health.abort({concat(members().name(members().rank), " left the group with calls unfinished"),
                  {members().rank}});
  }
  const bool has_ended_all = has_drained && cuda_->wait_until_idle(Clock::now());
  core_->poll_completions();
  shut_down();
  const bool was_healthy = !health.has_failed();
  core_->context.leave();
  core_->completions.close(has_ended_all && !health.kernel_gave_up());
  core_->cpu.drive();
  core_->progress.remove(*core_);
  CudaMonitor::instance().remove(*core_);
  if (const Network* network = core_->context.network(); network != nullptr && was_healthy) {
    network->wait_while_forwarding(deadline);
  }
}

void Communicator::close(Duration grace) {
  if (getpid() != owner_) return cuda_->leak();
  leave(grace);
  cuda_->close();
  // Again, since a first CUDA call may have raced with leave().
  CudaMonitor::instance().remove(*core_);
}

void Communicator::shut_down() {
  const Clock::time_point deadline = deadline_after(Network::kShutdownTimeout);
  while (!core_->health.has_failed() && Clock::now() < deadline) {
    const bool is_cuda_done = cuda_->shut_down();
    if (core_->cpu.shut_down() && is_cuda_done) return;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace mycoll
