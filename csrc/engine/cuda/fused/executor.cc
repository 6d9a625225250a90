#include "engine/cuda/fused/executor.h"

#include <algorithm>
#include <utility>

#include "engine/cuda/fused/direct_launch.h"
#include "engine/cuda/fused/transfer_launch.h"
#include "engine/cuda/zero_copy/launch.h"
#include "engine/executor_profiles.h"

namespace mycoll {

FusedExecutor::FusedExecutor(CudaLinks& links, const KernelLibrary& kernels, GroupContext& context)
    : links_(links),
      kernels_(kernels),
      group_(context.group()),
      local_peers_(context.local_peers()),
      members_(group_.members),
      settings_(group_.settings),
      builder_(settings_.tuning.cuda_argument_limit),
      message_orders_(2 * static_cast<size_t>(members_.ranks)) {}

void FusedExecutor::plan_for(GroupTopology topology) {
  if (topology.is_tightly_coupled()) segments_.emplace(links_.device(), group_, local_peers_);
  collectives_ = std::make_unique<Planning>(
      members_.rank, cuda_caps(settings_, links_.hosts(), links_.collective_header().links),
      std::move(topology), Sequence::kCuda);
}

void FusedExecutor::launch_collectives(std::span<const Call> calls, uint32_t number,
                                       cudaStream_t stream) {
  jobs_.clear();
  for (const Call& call : calls) {
    jobs_.push_back(collectives_->planner.prepare(call, number++));
    lane_cursor_.assign(call, jobs_.back());
  }
  size_t peers = members_.ranks - 1;
  // The other ranks of this host are connected already. Remote ones, and the link from this rank to
  // itself, are connected when a plan first names them.
  const auto sends_to_self = [](const Job& job) {
    return descriptor_of(job.plan().algorithm).sends_to_self;
  };
  if (links_.remotes() != nullptr || std::ranges::any_of(jobs_, sends_to_self)) {
    std::vector<int> named = peers_of(jobs_);
    peers = named.size();
    connect_to(std::move(named), jobs_.front().awaited);
  }
  for (size_t done = 0; done < calls.size();) {
    done += launch_leading(calls.subspan(done), std::span(jobs_).subspan(done), peers, stream);
  }
}

void FusedExecutor::launch_messages(std::span<const Call> calls, const StreamState& on) {
  std::vector<int> peers;
  for (const Call& call : calls) peers.push_back(static_cast<int>(call.root));
  connect_to(std::move(peers), {summary_of(calls.front(), 0, Sequence::kCuda)});

  const std::vector<Exchange> exchanges = in_rounds(calls, members_);
  for (size_t done = 0; done < exchanges.size();) {
    done += launch_leading(std::span(exchanges).subspan(done), on);
  }
}

bool FusedExecutor::are_messages_done() const {
  return std::ranges::all_of(message_orders_, &StreamOrder::is_idle);
}

void FusedExecutor::connect_to(std::vector<int> peers, const AwaitedCall& awaited) {
  std::erase_if(peers, [&](int peer) { return links_.is_connected(peer); });
  if (!peers.empty()) links_.connect(peers, awaited);
  if (links_.remotes() != nullptr) ProxyThread::wake_all();
}

size_t FusedExecutor::launch_leading(std::span<const Call> calls, std::span<const Job> jobs,
                                     size_t most_peers, cudaStream_t stream) {
  const Call& call = calls.front();
  const Job& job = jobs.front();
  LaunchHeader header = header_for(job, links_.collective_header());
  header.streaming = job.total_bytes() >= settings_.tuning.cuda_streaming_from;
  header.is_timed = is_worth_timing(call);
  builder_.begin(header);
  const size_t count =
      jobs.size() == 1 ? 1 : coalescible_count(calls, jobs, builder_.room(most_peers));

  if (call.copy_in) call.copy_in();
  if (count > 1) {
    for (const Job& coalesced : jobs.first(count)) builder_.add(coalesced, 0);
    interpreter_for(jobs.first(count))
        .launch(builder_.finish(links_.collective_peers(), links_.collective_grid()), stream);
  } else {
    launch_alone(call, job, header, stream);
  }
  if (call.copy_out) call.copy_out();
  return count;
}

void FusedExecutor::launch_alone(const Call& call, const Job& job, LaunchHeader header,
                                 cudaStream_t stream) {
  header.follows_zero_copy = try_zero_copy(call, job, header, stream);
  const std::span<const Peer> peers = links_.collective_peers();
  const GridLimits grid = links_.collective_grid();
  if (job.kernel.family == KernelChoice::kDirect) {
    DirectLaunch direct;
    direct.header = header;
    direct.polls_header_first = call.bytes() >= settings_.tuning.cuda_header_first_from;
    direct.tears_lines = settings_.tuning.ll128_tears != 0;
    kernels_.direct(job.kernel.shape, job.parts[0].protocol, job.dtype)
        .launch(build_direct(direct, job, members_.rank, peers, grid), stream);
    return;
  }
  if (try_transfers({&job, 1}, header, peers, grid, stream)) return;
  builder_.launch_alone(header, job, peers, grid, [&](const LaunchConfig& piece) {
    interpreter_for({&job, 1}).launch(piece, stream);
  });
}

const Kernel& FusedExecutor::interpreter_for(std::span<const Job> jobs) const {
  return kernels_.interpreter(
      jobs.front().dtype, links_.has_coded_links() && std::ranges::any_of(jobs, &Job::may_code));
}

bool FusedExecutor::try_zero_copy(const Call& call, const Job& job, const LaunchHeader& header,
                                  cudaStream_t stream) {
  if (!segments_ || call.bytes() < settings_.tuning.cuda_zero_copy_from) return false;
  const GridLimits grid = links_.collective_grid();
  const std::optional<Span> buffer = zero_copy_buffer_of(call, job, members_.ranks, grid);
  const std::optional<BufferOffer> offer = buffer ? segments_->offer_for(*buffer) : std::nullopt;
  if (!offer) return false;
  ZeroCopyLaunch launch;
  launch.header = header;
  launch.offer = *offer;
  launch.segments = segments_->table();
  kernels_.zero_copy(job.dtype).launch(
      build_zero_copy(launch, call, job, members_.rank, links_.collective_peers(), grid), stream);
  return true;
}

bool FusedExecutor::try_transfers(std::span<const Job> jobs, const LaunchHeader& header,
                                  std::span<const Peer> peers, const GridLimits& grid,
                                  cudaStream_t stream) const {
  TransferLaunch launch;
  launch.header = header;
  const std::optional<LaunchConfig> config = build_transfers(launch, jobs, peers, grid);
  if (config) kernels_.transfers().launch(*config, stream);
  return config.has_value();
}

size_t FusedExecutor::launch_leading(std::span<const Exchange> exchanges, const StreamState& on) {
  LaunchHeader header = links_.message_header();
  header.is_timed = is_worth_timing(*exchanges[0][0]);
  builder_.begin(header);
  // Every send or receive takes the same room in the program.
  const size_t message_bytes = program_bytes_of(prepare_message(*exchanges[0][0]));
  std::vector<const Call*> included;
  std::vector<size_t> rows;  // For each row of the kernel, the link_of() of its messages.
  size_t count = 0;
  jobs_.clear();
  for (; count < exchanges.size() && exchanges[count].size() * message_bytes <= builder_.room(2);
       ++count) {
    for (const Call* call : exchanges[count]) {
      const auto row =
          static_cast<uint32_t>(std::ranges::find(rows, link_of(*call)) - rows.begin());
      if (row == rows.size()) rows.push_back(link_of(*call));
      builder_.add(jobs_.emplace_back(prepare_message(*call)), row);
      included.push_back(call);
    }
  }

  for (const size_t link : rows) message_orders_[link].before_launch(on);
  for (const Call* call : included) {
    if (call->copy_in) call->copy_in();
  }
  const std::span<const Peer> peers = links_.message_peers();
  const GridLimits grid = links_.message_grid();
  if (!try_transfers(jobs_, header, peers, grid, on.stream))
    interpreter_for(jobs_).launch(builder_.finish(peers, grid), on.stream);
  for (const Call* call : included) {
    if (call->copy_out) call->copy_out();
  }
  for (const size_t link : rows) message_orders_[link].after_launch(on);
  return count;
}

// As with NCCL, tags play no part: messages match in order.
Job FusedExecutor::prepare_message(const Call& call) {
  LinkLayout layout = links_.message_header().links;
  layout.lanes = links_.message_lanes_to(static_cast<int>(call.root));
  auto known = messages_.find(layout.lanes);
  if (known == messages_.end()) {
    // The two ends exchange no topology, so both plan for a nominal pair of ranks on one host.
    ExecutorCaps caps = cuda_caps(settings_, links_.hosts(), layout);
    caps.forced = Algorithm::kOneShot;
    known = messages_
                .try_emplace(layout.lanes, members_.rank, caps, GroupTopology(Hosts::one(2)),
                             Sequence::kCuda)
                .first;
  }
  return known->second.planner.prepare(call, 0);
}

}  // namespace mycoll
