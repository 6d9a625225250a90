#include "engine/cuda/fused/executor.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "engine/cuda/fused/direct_launch.h"
#include "engine/cuda/fused/serial_launch.h"
#include "engine/cuda/fused/transfer_launch.h"
#include "engine/cuda/zero_copy/launch.h"
#include "engine/executor_profiles.h"

namespace mycoll {
namespace {

// Whether some message has so much to move that it gains by more threads.
bool are_heavy(std::span<const Job> messages) {
  constexpr uint64_t kMostLightBytes = 512 << 10;
  return std::ranges::max_element(messages, {}, &Job::total_bytes)->total_bytes() > kMostLightBytes;
}

}  // namespace

FusedExecutor::FusedExecutor(CudaLinks& links, const KernelLibrary& kernels, SmBudget& budget,
                             GroupContext& context)
    : links_(links),
      kernels_(kernels),
      budget_(budget),
      health_(context.health()),
      group_(context.group()),
      local_peers_(context.local_peers()),
      members_(group_.members),
      settings_(group_.settings),
      builder_(settings_.tuning.cuda_argument_limit) {}

void FusedExecutor::plan_for(const GroupTopology& topology) {
  if (topology.is_tightly_coupled()) segments_.emplace(links_.device(), group_, local_peers_);
  for (const LinkUse use : {LinkUse::kCollectives, LinkUse::kExchanges}) {
    const LinkLayout layout = links_.header(use).links;
    if (layout.lanes == 0) continue;
    collectives_.try_emplace(use, members_.rank, cuda_caps(settings_, topology, layout), topology);
  }
}

void FusedExecutor::launch_collectives(std::span<const Call> calls, uint32_t number,
                                       StreamOrder& order, const StreamState& on) {
  while (!calls.empty()) {
    const LinkUse use = use_for(calls.front());
    size_t count = 1;
    while (count < calls.size() && use_for(calls[count]) == use) ++count;
    launch_collectives_on(use, calls.first(count), number, order, on);
    calls = calls.subspan(count);
    number += count;
  }
}

void FusedExecutor::launch_collectives_on(LinkUse use, std::span<const Call> calls, uint32_t number,
                                          StreamOrder& order, const StreamState& on) {
  Collectives& collectives = collectives_.at(use);
  std::vector<Job>& jobs = collective_jobs_;
  jobs.clear();
  uint64_t slices = 0;
  uint32_t max_blocks = 0;
  for (const Call& call : calls) {
    Job& job = jobs.emplace_back(collectives.planning.planner.prepare(call, number++));
    collectives.lane_cursor.assign(call, job);
    job.writers = links_.writers_for(call, job);
    slices += job.slices;
    max_blocks = std::max(max_blocks, links_.max_blocks_for(call, job));
  }
  size_t peers = members_.ranks - 1;
  // The other ranks of this host are connected already. Remote ones, and the link from this rank to
  // itself, are connected when a plan first names them.
  const auto sends_to_self = [](const Job& job) {
    return descriptor_of(job.plan().algorithm).sends_to_self;
  };
  if (links_.remotes() != nullptr || std::ranges::any_of(jobs, sends_to_self)) {
    std::vector<int> named = peers_of(jobs);
    peers = named.size();
    connect_to(std::move(named), use, jobs.front().awaited);
  }

  const uint32_t lanes = jobs.front().lanes;
  GridLimits grid = collective_grid(max_blocks, lanes);
  const auto wanted = static_cast<uint32_t>(std::min<uint64_t>({slices, lanes, grid.blocks}));
  const SmBudget::Grant grant(
      std::array{order.claim()},
      {wanted, std::min(wanted, collective_grid(0, lanes).blocks), false, on.stream, on.capture});
  if (grant.blocks() < wanted) grid = collective_grid(grant.blocks(), lanes);
  order.before_launch(on);
  for (size_t done = 0; done < calls.size();) {
    done +=
        launch_leading(calls.subspan(done), std::span(jobs).subspan(done), peers, grid, on.stream);
  }
  order.after_launch(on);
}

GridLimits FusedExecutor::collective_grid(uint32_t blocks, uint32_t lanes) const {
  if (may_cut_plans(members_.ranks, settings_.tuning.cuda_argument_limit))
    blocks = std::max(blocks, ceil_div(lanes, kMaxWorkersPerBlock));
  return GridLimits::granted(blocks, lanes);
}

MessageTicket FusedExecutor::launch_messages(std::span<const Call> calls, const StreamState& on) {
  std::vector<int> peers;
  for (const Call& call : calls) peers.push_back(static_cast<int>(call.root));
  connect_to(std::move(peers), LinkUse::kMessages, {summary_of(calls.front(), 0, Sequence::kCuda)});

  MessageTicket ticket{.number = ++message_launches_};
  const std::vector<Exchange> exchanges = in_rounds(calls, members_);
  for (size_t done = 0; done < exchanges.size();) {
    done += launch_leading(std::span(exchanges).subspan(done), ticket, on);
  }
  // Nobody tells us when a graph's replay is waited for.
  if (on.capture != 0) health_.mark_awaited(ticket);
  return ticket;
}

bool FusedExecutor::are_messages_done() const {
  return std::ranges::all_of(message_links_,
                             [](const auto& entry) { return entry.second.order.is_idle(); });
}

std::vector<PendingLink> FusedExecutor::take_pending_links() {
  uint64_t stuck = 0;
  for (uint32_t slot = 0; slot < MessageTicket::kSlots; ++slot) {
    stuck |= uint64_t{std::atomic_ref(health_.page().stuck_messages[slot]).exchange(0)} << slot;
  }
  std::vector<PendingLink> pending;
  for (const auto& [number, link] : message_links_) {
    if (!link.order.is_idle())
      pending.push_back({link.peer, link.is_outgoing, (link.depends_on & stuck) != 0});
  }
  return pending;
}

FusedExecutor::MessageLink& FusedExecutor::link_for(const Call& message) {
  const auto slot = static_cast<uint32_t>(message_links_.size() % MessageTicket::kSlots);
  return message_links_.try_emplace(link_of(message), budget_, message, slot).first->second;
}

void FusedExecutor::connect_to(std::vector<int> peers, LinkUse use, const AwaitedCall& awaited) {
  std::erase_if(peers, [&](int peer) { return links_.is_connected(peer, use); });
  if (!peers.empty()) links_.connect(peers, use, awaited);
  if (links_.remotes() != nullptr) ProxyThread::wake_all();
}

size_t FusedExecutor::launch_leading(std::span<const Call> calls, std::span<const Job> jobs,
                                     size_t most_peers, const GridLimits& grid,
                                     cudaStream_t stream) {
  const Call& call = calls.front();
  const Job& job = jobs.front();
  LaunchHeader header = header_for(job, links_.header(use_for(call)));
  header.streaming = job.total_bytes() >= settings_.tuning.cuda_streaming_from;
  header.is_timed = is_worth_timing(call);
  builder_.begin(header);
  const size_t count =
      jobs.size() == 1 ? 1 : coalescible_count(calls, jobs, builder_.room(most_peers));

  if (call.copy_in) call.copy_in();
  if (count > 1) {
    for (const Job& coalesced : jobs.first(count)) builder_.add(coalesced, 0);
    interpreter_for(jobs.first(count))
        .launch(builder_.finish(links_.peers(use_for(call)), grid), stream);
  } else if (is_in_place(call.collective) && job.first_output != 0 &&
             program_bytes_of(job) > builder_.room(most_peers)) {
    launch_in_place(call, job, header, grid, stream);
  } else {
    launch_alone(call, job, header, grid, stream);
  }
  if (call.copy_out) call.copy_out();
  return count;
}

void FusedExecutor::launch_alone(const Call& call, const Job& job, LaunchHeader header,
                                 const GridLimits& grid, cudaStream_t stream) {
  header.follows_zero_copy = try_zero_copy(call, job, header, grid, stream);
  const std::span<const Peer> peers = links_.peers(use_for(call));
  // A direct kernel's worker serves only one lane. The interpreter sends the same messages.
  if (job.kernel.family == KernelChoice::kDirect &&
      grid.workers() >= std::min<uint64_t>(job.slices, job.lanes)) {
    DirectLaunch direct;
    direct.header = header;
    direct.polls_header_first = polls_header_first(call, job);
    direct.tears_lines = settings_.tuning.ll128_tears != 0;
    kernels_.direct(job.kernel.shape, job.parts[0].protocol, job.dtype)
        .launch(build_direct(direct, job, members_.rank, peers, grid), stream);
    return;
  }
  if (try_transfers({&job, 1}, header, peers, grid, stream) ||
      try_serial(job, header, peers, grid, stream)) {
    return;
  }
  builder_.launch_alone(header, job, peers, grid, [&](const LaunchConfig& piece) {
    interpreter_for({&job, 1}).launch(piece, stream);
  });
}

// Polling the header first costs a round trip for each message, and saves reading its payload in
// vain. That pays only where bandwidth is the limit.
bool FusedExecutor::polls_header_first(const Call& call, const Job& job) const {
  constexpr uint64_t kMostSlicesPolledOverPcie = 8;
  if (links_.uses_host_memory()) return job.slices > kMostSlicesPolledOverPcie;
  // A two-shot pass waits twice, so it takes the kernels of several ranks to fill a GPU's memory.
  return job.parts[0].protocol == Protocol::kLl128 &&
         call.bytes() >= settings_.tuning.cuda_header_first_from &&
         (job.kernel.shape != DirectShape::kTwoShotAllReduce || links_.fills_gpu());
}

void FusedExecutor::launch_in_place(const Call& call, Job job, const LaunchHeader& header,
                                    const GridLimits& grid, cudaStream_t stream) {
  cuda::check(cudaMemcpyAsync(call.outputs[0].data, call.inputs[0].data, call.inputs[0].bytes,
                              cudaMemcpyDefault, stream),
              "cudaMemcpyAsync");
  job.parts.erase(job.parts.begin(),
                  job.parts.begin() + static_cast<ptrdiff_t>(std::exchange(job.first_output, 0)));
  launch_alone(call, job, header, grid, stream);
}

// A rank must quantise a sum that it finishes even if it sends that sum only within its host.
bool FusedExecutor::may_code(std::span<const Job> jobs) const {
  return std::ranges::any_of(jobs, [&](const Job& job) {
    return job.may_code && (job.coding.quantises_results || links_.has_coded_link_in(job));
  });
}

const Kernel& FusedExecutor::interpreter_for(std::span<const Job> jobs) const {
  return kernels_.interpreter(jobs.front().dtype, may_code(jobs));
}

bool FusedExecutor::try_zero_copy(const Call& call, const Job& job, const LaunchHeader& header,
                                  const GridLimits& grid, cudaStream_t stream) {
  // The usual kernels move less in a pass with more than four ranks, so zero-copy pays sooner.
  const uint32_t least_bytes = settings_.tuning.cuda_zero_copy_from / (members_.ranks > 4 ? 2 : 1);
  if (!segments_ || call.bytes() < least_bytes) return false;
  const std::optional<Span> buffer = zero_copy_buffer_of(call, job, members_.ranks);
  const std::optional<BufferOffer> offer = buffer ? segments_->offer_for(*buffer) : std::nullopt;
  if (!offer) return false;
  ZeroCopyLaunch launch;
  launch.header = header;
  launch.offer = *offer;
  launch.segments = segments_->table();
  kernels_.zero_copy(job.dtype).launch(
      build_zero_copy(launch, call, job, members_.rank, links_.peers(LinkUse::kCollectives), grid),
      stream);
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

bool FusedExecutor::try_serial(const Job& job, const LaunchHeader& header,
                               std::span<const Peer> peers, const GridLimits& grid,
                               cudaStream_t stream) const {
  if (job.kernel.family != KernelChoice::kSerial) return false;
  SerialLaunch launch;
  launch.header = header;
  const std::optional<LaunchConfig> config = build_serial(launch, job, peers, grid);
  if (config) kernels_.serial(job.parts.front().protocol, job.dtype).launch(*config, stream);
  return config.has_value();
}

size_t FusedExecutor::launch_leading(std::span<const Exchange> exchanges, MessageTicket& ticket,
                                     const StreamState& on) {
  LaunchHeader header = links_.header(LinkUse::kMessages);
  header.is_timed = is_worth_timing(*exchanges[0][0]);
  header.streaming = exchanges[0][0]->bytes() >= settings_.tuning.cuda_streaming_from;
  builder_.begin(header);
  // Every send or receive takes the same room in the program.
  const size_t message_bytes = program_bytes_of(prepare_message(*exchanges[0][0]));
  std::vector<const Call*> included;
  std::vector<MessageLink*> rows;  // For each row of the kernel, the link of its messages.
  std::vector<Job>& jobs = message_jobs_;
  jobs.clear();
  size_t count = 0;
  for (; count < exchanges.size() && exchanges[count].size() * message_bytes <= builder_.room(2);
       ++count) {
    for (const Call* call : exchanges[count]) {
      MessageLink* link = &link_for(*call);
      const auto row = static_cast<uint32_t>(std::ranges::find(rows, link) - rows.begin());
      if (row == rows.size()) rows.push_back(link);
      builder_.add(jobs.emplace_back(prepare_message(*call)), row);
      included.push_back(call);
    }
  }

  std::vector<SmBudget::Claim*> claims;
  header.ticket.number = ticket.number;
  for (MessageLink* link : rows) {
    claims.push_back(link->order.claim());
    header.ticket.slots |= link->own_bit;
    if (link->depends_on != link->own_bit && !link->order.is_idle())
      ticket.slots |= link->depends_on;
  }
  builder_.set_ticket(header.ticket);
  ticket.slots |= header.ticket.slots;
  for (MessageLink* link : rows) link->depends_on = ticket.slots;
  const auto row_count = static_cast<uint32_t>(rows.size());
  uint32_t workers = 0;
  uint32_t max_blocks = 0;
  for (size_t index = 0; const Job& job : jobs) {
    workers = std::max<uint32_t>(workers, row_count * std::min<uint64_t>(job.slices, job.lanes));
    max_blocks = std::max(max_blocks, links_.max_blocks_for(*included[index++], job));
  }
  // Workers get an SM each only if they have much to move or to code. Otherwise they fill their
  // blocks, so that a pending receive holds few SMs.
  const bool is_heavy = are_heavy(jobs);
  const uint32_t blocks =
      is_heavy || may_code(jobs) ? workers : ceil_div(workers, kMaxWorkersPerBlock);
  const SmBudget::Grant grant(
      claims, {std::min(blocks, max_blocks), ceil_div(row_count, kMaxWorkersPerBlock), true,
               on.stream, on.capture});

  for (MessageLink* link : rows) link->order.before_launch(on);
  for (const Call* call : included) {
    if (call->copy_in) call->copy_in();
  }
  const std::span<const Peer> peers = links_.peers(LinkUse::kMessages);
  // A light message keeps narrow workers, whose blocks leave room on their SMs for other kernels.
  const GridLimits grid = GridLimits::granted(
      grant.blocks(), is_heavy ? workers : grant.blocks() * kMaxWorkersPerBlock);
  if (!try_transfers(jobs, header, peers, grid, on.stream))
    interpreter_for(jobs).launch(builder_.finish(peers, grid), on.stream);
  for (const Call* call : included) {
    if (call->copy_out) call->copy_out();
  }
  for (MessageLink* link : rows) link->order.after_launch(on);
  return count;
}

// As with NCCL, tags play no part: messages match in order.
Job FusedExecutor::prepare_message(const Call& call) {
  const int peer = static_cast<int>(call.root);
  const std::pair key(links_.message_lanes_to(peer),
                      links_.hosts().share_host(peer, members_.rank));
  auto known = messages_.find(key);
  if (known == messages_.end()) {
    const auto [lanes, is_local] = key;
    LinkLayout layout = links_.header(LinkUse::kMessages).links;
    layout.lanes = lanes;
    if (!is_local) layout.ll_payload_bytes = 0;
    // The two ends exchange no topology, so both plan for a nominal pair of ranks.
    const Hosts pair = is_local ? Hosts::one(2) : Hosts::one_each(2);
    ExecutorCaps caps = cuda_caps(settings_, pair, layout);
    caps.forced = Algorithm::kOneShot;
    // The serial kernel owns both directions of its links, but a send may run beside a receive.
    caps.specialises &= is_local;
    known =
        messages_
            .try_emplace(key, members_.rank, caps, GroupTopology(Hosts::one(2)), Sequence::kCuda)
            .first;
  }
  Job job = known->second.planner.prepare(call, 0);
  job.writers = links_.writers_for(call, job);
  return job;
}

}  // namespace mycoll
