#include "engine/cuda/links.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <functional>
#include <map>
#include <set>

#include "base/log.h"
#include "net/local/cuda_transports.h"

namespace mycoll {
namespace {

// The size of the copy by which the rate of the GPU's path to host memory is measured.
constexpr size_t kTimedUploadBytes = 2 << 20;

uint32_t architecture_of(int device) {
  int major = 0;
  int minor = 0;
  cuda::check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device),
              "cudaDeviceGetAttribute");
  cuda::check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device),
              "cudaDeviceGetAttribute");
  return 10 * major + minor;
}

// Finds the device in `machine` by its PCI bus id, which CUDA_VISIBLE_DEVICES does not change.
Gpu find_gpu(int device, const Machine& machine, const GroupInfo& group) {
  if (group.settings.tuning.cuda_gpu_by_local_rank != 0) {
    return machine.gpus.at(group.local_rank());
  }
  std::array<char, 32> id{};
  cuda::check(cudaDeviceGetPCIBusId(id.data(), id.size(), device), "cudaDeviceGetPCIBusId");
  std::ranges::transform(id, id.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return machine.gpu_at(id.data());
}

// Without shared memory to fall back on, P2P is tried at any distance.
PcieReach p2p_reach_in(const GroupInfo& group) {
  if (!group.settings.transports.shm) return PcieReach::kHost;
  return group.settings.p2p_reach.value_or(
      default_p2p_reach(static_cast<int>(group.host_members().size())));
}

Topic topic_for(LinkUse use) {
  constexpr std::array kTopics{Topic::kCudaLinks, Topic::kCudaMessages, Topic::kCudaExchanges};
  return kTopics.at(static_cast<size_t>(use));
}

}  // namespace

CudaLinks::CudaLinks(int device, const Machine& machine, GroupContext& context, SmBudget& budget,
                     std::mutex& held)
    : device_(device),
      health_(context.health()),
      budget_(budget),
      held_(held),
      hosts_(context.group().cuda_hosts),
      settings_(context.group().settings),
      affinity_(machine, find_gpu(device, machine, context.group()), context.group().rdma),
      share_(device, health_.members(), settings_),
      max_blocks_(share_.blocks()),
      least_share_(share_.blocks()),
      label_(RankLabel::of(device, affinity_.rank_topology.gpu, share_.blocks(),
                           p2p_reach_in(context.group()))),
      stream_(cuda::set_up_stream(device)),
      status_(health_.share_page(health_.members().rank), sizeof(StatusPage)),
      counters_(cuda::make_zeroed_buffer(counter_bytes(), stream_.get())),
      state_(cuda::make_zeroed_buffer(sizeof(GroupState), stream_.get())),
      connector_(context.group().members, context.local_peers(), Topic::kCudaLinks,
                 make_transports(), label_.text(), [this](const std::string& label) {
                   return inbox_bytes(RankLabel::read(label).blocks);
                 }) {
  size_t counters = 0;
  for (const LinkUse use : kLinkUses) {
    set(use) = {cuda_layout(settings_, hosts_, share_.blocks(), use), counters,
                std::vector<Peer>(hosts_.ranks())};
    counters += size_t{set(use).layout.lanes} * hosts_.ranks();
  }
  local_links_.assign(hosts_.ranks(), {set(LinkUse::kMessages).layout.lanes});
  if (hosts_.count() == 1) return;
  remotes_ = std::make_unique<CudaRemotes>(device, affinity_, context.group(), *context.network(),
                                           context.cuda_meter(), health_);
}

std::vector<std::shared_ptr<LocalTransport>> CudaLinks::make_transports() const {
  const AllowedTransports& allowed = settings_.transports;
  std::vector<std::shared_ptr<LocalTransport>> transports;
  const auto is_too_far = [this](const std::string& label) {
    return !label_.suits_p2p_with(RankLabel::read(label));
  };
  if (allowed.p2p) transports.push_back(make_p2p_transport(device_, stream_.get(), is_too_far));
  // Even if neither P2P nor shm is allowed, a rank needs a transport for the link to itself.
  if (allowed.shm || !allowed.p2p) {
    transports.push_back(make_pinned_shm_transport(stream_.get(), affinity_.numa_node()));
  }
  return transports;
}

size_t CudaLinks::counter_bytes() const {
  size_t lanes = 0;
  for (const LinkUse use : kLinkUses)
    lanes += cuda_layout(settings_, hosts_, share_.blocks(), use).lanes;
  return sizeof(LinkCounters) * hosts_.ranks() * lanes;
}

size_t CudaLinks::inbox_bytes(uint32_t blocks, size_t uses) const {
  size_t bytes = 0;
  for (const LinkUse use : std::span(kLinkUses).first(uses))
    bytes += cuda_layout(settings_, hosts_, blocks, use).end();
  return bytes;
}

RankLabel CudaLinks::label_of(int rank) const {
  return rank == health_.members().rank ? label_ : RankLabel::read(connector_[rank].peer_label);
}

void CudaLinks::connect(const std::vector<int>& peers, LinkUse use, const AwaitedCall& awaited) {
  std::vector<int> local_peers;
  std::vector<int> remote_peers;
  for (const int peer : peers)
    (hosts_.share_host(peer, health_.members().rank) ? local_peers : remote_peers).push_back(peer);
  try {
    const cuda::OutsideCapture outside_capture;
    connect_remote(remote_peers, use);
    // A small send to one of these few neighbours then need not wait for its receive.
    if (use == LinkUse::kCollectives) connect_remote(remote_peers, LinkUse::kMessages);
    connector_.connect(local_peers, wait_policy(awaited));
    refresh();
  } catch (const Error& error) {
    health_.fail(error);
  }
}

void CudaLinks::connect_remote(std::vector<int> peers, LinkUse use) {
  constexpr LinkProfile kNetwork{.may_code = true, .crosses_network = true, .is_slow = true};
  std::erase_if(peers, [&](int peer) { return is_connected(peer, use); });
  const std::set<int> distinct(peers.begin(), peers.end());
  for (size_t left = distinct.size(); const int peer : distinct) {
    set(use).peers[peer] = {remotes_->connect(peer, topic_for(use), set(use).layout, left--),
                            static_cast<uint32_t>(peer), kNetwork, nullptr};
  }
}

WaitPolicy CudaLinks::wait_policy(const AwaitedCall& awaited) const {
  WaitPolicy policy = health_.wait_policy(awaited);
  policy.held = &held_;
  return policy;
}

bool CudaLinks::may_code_with(int peer) const {
  return !hosts_.share_host(health_.members().rank, peer) ||
         peers(LinkUse::kMessages)[peer].link.may_code;
}

bool CudaLinks::has_coded_link_in(const Job& job) const {
  if (!remotes_ && !uses_host_memory()) return false;
  return std::ranges::any_of(job.plans, [&](const Plan& plan) {
    return std::ranges::any_of(plan.operands, [&](const Operand& operand) {
      return operand.kind == OperandKind::kPeer && may_code_with(operand.index);
    });
  });
}

void CudaLinks::fit_to(const GroupTopology& topology, GroupContext& context,
                       const AwaitedCall& awaited) {
  LinkLayout& layout = set(LinkUse::kCollectives).layout;
  layout = fitted_to(topology, cuda_layout(settings_, hosts_, max_blocks_), settings_.tuning);
  if (is_bound_by_pcie(topology)) pcie_bandwidth_ = topology.ring_bandwidth();
  if (suits_multicast(topology, settings_.tuning)) {
    multicast_ = std::make_unique<MulticastSlots>(context, layout, affinity_.numa_node(),
                                                  wait_policy(awaited));
    for (const int peer : health_.members().peers())
      set(LinkUse::kCollectives).peers[peer].multicast_slots = multicast_->of(peer);
  }

  const auto may_code = std::bind_front(&CudaLinks::may_code_with, this);
  const int64_t coded_peers = std::ranges::count_if(health_.members().peers(), may_code);
  if (coded_peers == 0) return;
  scratch_slots_ = std::min<int64_t>(coded_peers, kMaxLaunchPeers) + 1;
  scratch_ = DeviceChunk::create(device_, size_t{scratch_slots_} * layout.lanes * layout.slot_bytes,
                                 DeviceChunk::Kind::kPrivate);
  zero_scratch();
}

// The padding behind a slice is coded and sent with it, and must not hold another program's data.
void CudaLinks::zero_scratch() { cuda::zero(scratch_->data(), scratch_->bytes(), stream_.get()); }

void CudaLinks::suspend() {
  connector_.suspend();
  if (scratch_) scratch_->unmap();
}

void CudaLinks::resume(const AwaitedCall& awaited) {
  if (scratch_) {
    scratch_->reallocate(stream_.get());
    zero_scratch();
  }
  connector_.resume(wait_policy(awaited));
}

CudaMemory CudaLinks::memory() const {
  return {connector_.device_bytes() + (scratch_ ? scratch_->bytes() : 0),
          counter_bytes() + sizeof(GroupState) + (remotes_ ? remotes_->device_bytes() : 0)};
}

std::string_view CudaLinks::transport_to(int peer) const {
  return hosts_.share_host(peer, health_.members().rank) ? connector_[peer].transport
                                                         : remotes_->transport_to(peer);
}

RankTopology CudaLinks::rank_topology() const {
  RankTopology rank_topology = affinity_.rank_topology;
  rank_topology.gpu.architecture = architecture_of(device_);
  for (const int local_peer : hosts_.local_peers_of(health_.members().rank)) {
    if (connector_[local_peer].transport != "p2p")
      rank_topology.local_peers_without_p2p |= 1U << hosts_.local_rank_of(local_peer);
  }
  return rank_topology;
}

GroupState CudaLinks::read_state() const {
  GroupState state{};
  cuda::check(
      cudaMemcpyAsync(&state, state_.get(), sizeof(state), cudaMemcpyDeviceToHost, stream_.get()),
      "cudaMemcpyAsync");
  cuda::check(cudaStreamSynchronize(stream_.get()), "cudaStreamSynchronize");
  return state;
}

void CudaLinks::refresh() {
  const GroupRanks& members = health_.members();
  std::map<RankLabel::Uuid, uint32_t> ranks_by_gpu;
  std::map<RankLabel::Uuid, std::set<uint64_t>> processes_by_gpu;
  std::set<RankLabel::Uuid> gpus_without_mps;
  for (const int rank : hosts_.members(hosts_.host_of(members.rank))) {
    const LocalConnection& connection = connector_[rank];
    if (!connection.is_ready() && rank != members.rank) continue;
    // A block fills a multiprocessor. Kernels that wait for each other deadlock unless all their
    // blocks are resident, and a GPU with one rank still keeps half for other groups and compute.
    const RankLabel label = label_of(rank);
    const uint32_t resident = label.multiprocessors / std::max(++ranks_by_gpu[label.uuid], 2U);
    max_blocks_ = std::clamp(std::min(resident, label.blocks), 1U, max_blocks_);
    least_share_ = std::min(least_share_, label.blocks);
    has_stream_waits_ &= label.has_stream_waits != 0;
    if (label.is_under_mps == 0) gpus_without_mps.insert(label.uuid);
    processes_by_gpu[label.uuid].insert(label.process);
    is_time_sliced_ |=
        processes_by_gpu[label.uuid].size() > 1 && gpus_without_mps.contains(label.uuid);
    if (connection.is_ready() && !is_connected(rank, LinkUse::kMessages))
      add_local_peer(rank, label);
  }
  ranks_on_gpu_ = ranks_by_gpu[label_.uuid];
  if (!gpus_without_mps.contains(label_.uuid))
    budget_.share_among(processes_by_gpu[label_.uuid].size());
}

LinkProfile CudaLinks::profile_of(int local_peer) {
  const LocalConnection& connection = connector_[local_peer];
  if (local_peer == health_.members().rank || connection.transport == "p2p") return {};
  if (!is_host_memory_slow_) {
    const size_t bytes = std::min(inbox_bytes(share_.blocks()), kTimedUploadBytes);
    const auto target = DeviceChunk::create(device_, bytes, DeviceChunk::Kind::kPrivate);
    is_host_memory_slow_ =
        cuda::copy_rate(target->data(), connection.inbox->data(), bytes, stream_.get()) <
        1e6 * settings_.tuning.host_memory_code_below;
  }
  return {.may_code = true, .crosses_network = false, .is_slow = *is_host_memory_slow_};
}

void CudaLinks::add_local_peer(int rank, const RankLabel& label) {
  const GroupRanks& members = health_.members();
  const LocalConnection& connection = connector_[rank];
  if (rank == members.rank + 1 && !connection.refusals.empty()) {
    const std::string route =
        concat(members.name(members.rank), " reaches ", members.name(rank), " through host memory");
    if (label_.suits_p2p_with(label)) {
      settings_.log.warn(connection.refusals, route);
    } else {
      settings_.log.info(route, " (", connection.refusals, ')');
    }
  }
  const LinkProfile profile = profile_of(rank);
  for (size_t use = 0; use < sets_.size(); ++use) {
    sets_.at(use).peers[rank] = {{connection.inbox->data() + inbox_bytes(share_.blocks(), use),
                                  connection.outbox->data() + inbox_bytes(label.blocks, use)},
                                 static_cast<uint32_t>(rank),
                                 profile,
                                 nullptr};
  }
  const uint32_t blocks = std::min(share_.blocks(), label.blocks);
  local_links_[rank] = {
      cuda_layout(settings_, hosts_, blocks, LinkUse::kMessages).lanes,
      profile.may_code || path_between(label_.gpu, label.gpu) > PathKind::kNvLink};
}

bool CudaLinks::is_plain_over_pcie(const Call& call, const Job& job) const {
  const bool crosses_pcie = is_point_to_point(call.collective)
                                ? local_links_[call.root].crosses_pcie
                                : pcie_bandwidth_.has_value();
  if (!crosses_pcie) return false;
  const LinkProfile host_memory{uses_host_memory(), false, is_host_memory_slow_.value_or(false)};
  const Part& part = job.parts.front();
  return !job.may_code || !job.coding.is_wanted(host_memory, false, part.slice_bytes, part.bytes);
}

uint32_t CudaLinks::max_blocks_for(const Call& call, const Job& job) const {
  if (!is_plain_over_pcie(call, job)) return max_blocks_;
  // A call with one pass for each lane is short, and is bound by latency unless all run at once.
  const bool follows_link = job.slices > job.lanes && !is_point_to_point(call.collective);
  return std::min(
      max_blocks_,
      blocks_for_pcie(follows_link ? pcie_bandwidth_.value_or(0) : kFastestPcie, settings_.tuning));
}

uint16_t CudaLinks::writers_for(const Call& call, const Job& job) const {
  if (!is_plain_over_pcie(call, job)) return 0;
  const Tuning& tuning = settings_.tuning;
  if (is_point_to_point(call.collective)) {
    const double uplink = label_.gpu.location.uplinks[0].bandwidth;
    return mycoll::writers_for(job, uplink > 0 ? uplink : kFastestPcie, tuning);
  }
  // In a plan that is cut into several kernels, a kernel's first stage may be any.
  if (may_cut_plans(hosts_.ranks(), tuning.cuda_argument_limit)) return 0;
  return mycoll::writers_for(job, pcie_bandwidth_.value_or(0), tuning);
}

LaunchHeader CudaLinks::header(LinkUse use) const {
  LaunchHeader header{};
  header.links = set(use).layout;
  header.counters = static_cast<LinkCounters*>(counters_.get()) + set(use).first_counter;
  header.group = static_cast<GroupState*>(state_.get());
  header.status = static_cast<StatusPage*>(status_.on_device());
  header.ranks = static_cast<uint16_t>(hosts_.ranks());
  header.ll_flag_mask = (1U << settings_.tuning.ll_flag_bits) - 1;
  header.is_collective = use != LinkUse::kMessages;
  // The other links carry only copies, which are coded straight from and into their tensors.
  if (use == LinkUse::kCollectives && scratch_) {
    header.scratch_slots = scratch_slots_;
    header.scratch = scratch_->data();
  }
  if (multicast_) header.multicast_slots = multicast_->of(health_.members().rank);
  return header;
}

}  // namespace mycoll
