#include "engine/cuda/links.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <map>
#include <set>
#include <sstream>

#include "base/log.h"
#include "base/per_process.h"
#include "engine/executor_profiles.h"
#include "net/local/cuda_transports.h"
#include "net/secret.h"

namespace mycoll {
namespace {

// A message gets a quarter of the blocks, so that several can be in flight side by side.
constexpr uint32_t kMessageShare = 4;

// The size of the copy by which the rate of the GPU's path to host memory is measured.
constexpr size_t kTimedUploadBytes = 2 << 20;

// Asks for CU_DEVICE_ATTRIBUTE_MPS_ENABLED by number, since toolkits before 12.3 lack the name.
// Drivers of that age reject the query, and then the daemon's control pipe decides.
bool is_under_mps(int device) {
  constexpr int kMpsEnabled = 133;
  int answer = 0;
  if (cuda::driver().cuDeviceGetAttribute(&answer, bits_as<CUdevice_attribute>(kMpsEnabled),
                                          device) != CUDA_SUCCESS) {
    const char* folder = std::getenv("CUDA_MPS_PIPE_DIRECTORY");
    const std::string pipe = concat(folder != nullptr ? folder : "/tmp/nvidia-mps", "/control");
    return access(pipe.c_str(), F_OK) == 0;
  }
  return answer != 0;
}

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

}  // namespace

// What a rank tells its peers about itself.
struct CudaLinks::Label {
  uint32_t blocks = 0;
  uint32_t multiprocessors = 0;
  bool is_under_mps = false;
  bool has_stream_waits = false;
  uint64_t process = 0;  // Random, since pids repeat among containers.
  std::string gpu;       // The UUID of the GPU, or of its MIG instance.

  static std::string write(uint32_t blocks, int device) {
    const auto attribute = [&](CUdevice_attribute which) {
      int value = 0;
      cuda::check(cuda::driver().cuDeviceGetAttribute(&value, which, device),
                  "cuDeviceGetAttribute");
      return value;
    };
    struct Token {
      uint64_t value = random_word();
    };
    CUuuid uuid{};
    cuda::check(cuda::driver().cuDeviceGetUuid_v2(&uuid, device), "cuDeviceGetUuid");
    std::string text = concat(blocks, ' ', attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), ' ',
                              mycoll::is_under_mps(device), ' ',
                              attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS) != 0,
                              ' ', per_process<Token>().value, ' ');
    for (const unsigned char byte : uuid.bytes) text += concat(int{byte}, '-');
    return text;
  }

  static Label read(const std::string& text) {
    Label label;
    std::istringstream(text) >> label.blocks >> label.multiprocessors >> label.is_under_mps >>
        label.has_stream_waits >> label.process >> label.gpu;
    label.blocks = std::clamp<uint32_t>(label.blocks, 1, Settings::kMaxCtasLimit);
    return label;
  }
};

CudaLinks::CudaLinks(int device, const Machine& machine, GroupContext& context, SmBudget& budget,
                     std::mutex& held)
    : device_(device),
      health_(context.health()),
      budget_(budget),
      held_(held),
      hosts_(context.group().cuda_hosts),
      settings_(context.group().settings),
      affinity_(machine, find_gpu(device, machine, context.group()), context.group().rdma),
      network_lanes_(hosts_.count() == 1 ? 0 : collective_layout(0).lanes),
      share_(device, health_.members(), settings_),
      max_blocks_(share_.blocks()),
      least_share_(share_.blocks()),
      label_(Label::write(share_.blocks(), device)),
      stream_(cuda::set_up_stream(device)),
      status_(health_.share_page(health_.members().rank), sizeof(StatusPage)),
      counters_(cuda::make_zeroed_buffer(counter_bytes(), stream_.get())),
      state_(cuda::make_zeroed_buffer(sizeof(GroupState), stream_.get())),
      connector_(
          context.group().members, context.local_peers(), Topic::kCudaLinks, make_transports(),
          label_,
          [this](const std::string& label) { return inbox_bytes(Label::read(label).blocks); }),
      collective_peers_(health_.members().ranks),
      message_peers_(health_.members().ranks),
      message_lanes_(health_.members().ranks) {
  if (network_lanes_ == 0) return;
  LinkLayout all_lanes = collective_layout(0);
  all_lanes.lanes += message_layout(0).lanes;
  remotes_ = std::make_unique<CudaRemotes>(device, affinity_, context.group(), *context.network(),
                                           context.cuda_meter(), health_, all_lanes);
}

std::vector<std::shared_ptr<LocalTransport>> CudaLinks::make_transports() const {
  const AllowedTransports& allowed = settings_.transports;
  std::vector<std::shared_ptr<LocalTransport>> transports;
  if (allowed.p2p) transports.push_back(make_p2p_transport(device_, stream_.get()));
  // Even if neither P2P nor shm is allowed, a rank needs a transport for the link to itself.
  if (allowed.shm || !allowed.p2p) {
    transports.push_back(make_pinned_shm_transport(stream_.get(), affinity_.numa_node()));
  }
  return transports;
}

LinkLayout CudaLinks::collective_layout(uint32_t blocks) const {
  return cuda_layout(settings_, hosts_, blocks);
}

// On one host the offsets count from the end of the collectives' lanes, which differs from inbox to
// inbox; add_peer() adds that. Across hosts they count from the start of the inbox.
LinkLayout CudaLinks::message_layout(uint32_t blocks) const {
  LinkLayout layout = collective_layout(ceil_div(blocks, kMessageShare));
  // No LL128: the two ends exchange no topology, so they cannot tell whether their path allows it.
  layout.ll128_slot_bytes = 0;
  layout.begin = network_lanes_ != 0 ? layout.end() : 0;
  if (network_lanes_ != 0) {
    layout.lanes = ceil_div(network_lanes_, 2U);
  } else if (layout.slot_bytes < settings_.tuning.cuda_slot_limit) {
    // Larger slots, because a message has only one link to keep busy, where a collective uses all.
    layout.slot_bytes *= 2;
  }
  return layout;
}

size_t CudaLinks::counter_bytes() const {
  return sizeof(LinkCounters) * health_.members().ranks *
         (collective_layout(share_.blocks()).lanes + message_layout(share_.blocks()).lanes);
}

size_t CudaLinks::inbox_bytes(uint32_t blocks) const {
  return messages_at(blocks) + message_layout(blocks).end();
}

size_t CudaLinks::messages_at(uint32_t blocks) const {
  return network_lanes_ != 0 ? 0 : collective_layout(blocks).end();
}

CudaLinks::Label CudaLinks::label_of(int rank) const {
  return Label::read(rank == health_.members().rank ? label_ : connector_[rank].peer_label);
}

void CudaLinks::connect(const std::vector<int>& peers, const AwaitedCall& awaited) {
  std::vector<int> local_peers;
  try {
    const cuda::OutsideCapture outside_capture;
    for (const int peer : peers) {
      if (hosts_.share_host(peer, health_.members().rank)) {
        local_peers.push_back(peer);
      } else if (!is_connected(peer)) {
        constexpr LinkProfile kNetwork{.may_code = true, .crosses_network = true, .is_slow = true};
        add_peer({remotes_->connect(peer), static_cast<uint32_t>(peer), kNetwork}, share_.blocks());
      }
    }
    connector_.connect(local_peers, wait_policy(awaited));
    refresh();
  } catch (const Error& error) {
    health_.fail(error);
  }
}

WaitPolicy CudaLinks::wait_policy(const AwaitedCall& awaited) const {
  WaitPolicy policy = health_.wait_policy(awaited);
  policy.held = &held_;
  return policy;
}

void CudaLinks::allocate_scratch() {
  const int rank = health_.members().rank;
  const auto may_code = [&](int peer) {
    return !hosts_.share_host(rank, peer) || collective_peers_[peer].link.may_code;
  };
  const int64_t coded_peers = std::ranges::count_if(health_.members().peers(), may_code);
  if (coded_peers == 0) return;
  scratch_slots_ = std::min<int64_t>(coded_peers, kMaxLaunchPeers) + 1;
  const LinkLayout layout = collective_layout(max_blocks_);
  scratch_ = DeviceChunk::create(device_, size_t{scratch_slots_} * layout.lanes * layout.slot_bytes,
                                 DeviceChunk::Kind::kPrivate);
}

void CudaLinks::suspend() {
  connector_.suspend();
  if (scratch_) scratch_->unmap();
}

void CudaLinks::resume(const AwaitedCall& awaited) {
  if (scratch_) scratch_->reallocate(stream_.get());
  connector_.resume(wait_policy(awaited));
}

CudaMemory CudaLinks::memory() const {
  return {connector_.device_bytes() + (scratch_ ? scratch_->bytes() : 0),
          counter_bytes() + sizeof(GroupState) + (remotes_ ? remotes_->device_bytes() : 0)};
}

std::string_view CudaLinks::transport_to(int peer) const {
  return collective_peers_[peer].link.crosses_network ? remotes_->transport_to(peer)
                                                      : connector_[peer].transport;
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
  std::map<std::string, uint32_t> ranks_by_gpu;
  std::map<std::string, std::set<uint64_t>> processes_by_gpu;
  std::set<std::string> gpus_without_mps;
  for (const int rank : hosts_.members(hosts_.host_of(members.rank))) {
    const LocalConnection& connection = connector_[rank];
    if (!connection.is_ready() && rank != members.rank) continue;
    // A block fills a multiprocessor. Kernels that wait for each other deadlock unless all their
    // blocks are resident, and a GPU with one rank still keeps half for other groups and compute.
    const Label label = label_of(rank);
    const uint32_t resident = label.multiprocessors / std::max(++ranks_by_gpu[label.gpu], 2U);
    max_blocks_ = std::clamp(std::min(resident, label.blocks), 1U, max_blocks_);
    least_share_ = std::min(least_share_, label.blocks);
    has_stream_waits_ &= label.has_stream_waits;
    if (!label.is_under_mps) gpus_without_mps.insert(label.gpu);
    processes_by_gpu[label.gpu].insert(label.process);
    is_time_sliced_ |=
        processes_by_gpu[label.gpu].size() > 1 && gpus_without_mps.contains(label.gpu);
    if (!connection.is_ready() || is_connected(rank)) continue;

    if (rank == members.rank + 1 && !connection.refusals.empty()) {
      settings_.log.warn(connection.refusals, members.name(members.rank), " reaches ",
                         members.name(rank), " through host memory");
    }
    add_peer({{connection.inbox->data(), connection.outbox->data()},
              static_cast<uint32_t>(rank),
              profile_of(rank)},
             label.blocks);
  }
  const std::string own_gpu = label_of(members.rank).gpu;
  if (!gpus_without_mps.contains(own_gpu)) budget_.share_among(processes_by_gpu[own_gpu].size());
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

void CudaLinks::add_peer(const Peer& peer, uint32_t its_blocks) {
  has_coded_links_ |= peer.link.may_code;
  collective_peers_[peer.rank] = message_peers_[peer.rank] = peer;
  message_peers_[peer.rank].memory.inbox += messages_at(share_.blocks());
  message_peers_[peer.rank].memory.outbox += messages_at(its_blocks);
  message_lanes_[peer.rank] = message_layout(std::min(share_.blocks(), its_blocks)).lanes;
}

GridLimits CudaLinks::collective_grid(uint32_t blocks) const {
  const uint32_t per_block = settings_.tuning.cuda_lanes_per_block;
  const bool needs_all_workers =
      may_cut_plans(hosts_.ranks(), settings_.tuning.cuda_argument_limit);
  if (network_lanes_ == 0) {
    return GridLimits::granted(needs_all_workers ? max_blocks_ : blocks, per_block);
  }
  const uint32_t full_blocks = ceil_div(network_lanes_, kMaxWorkersPerBlock);
  if (blocks < full_blocks && !needs_all_workers) {
    return GridLimits::granted(blocks, kMaxWorkersPerBlock);
  }
  blocks = std::max(blocks, full_blocks);
  return {blocks, std::bit_ceil(ceil_div(network_lanes_, blocks))};
}

LaunchHeader CudaLinks::collective_header() const {
  LaunchHeader header{};
  header.links = collective_layout(max_blocks_);
  header.counters = static_cast<LinkCounters*>(counters_.get());
  header.group = static_cast<GroupState*>(state_.get());
  header.status = static_cast<StatusPage*>(status_.on_device());
  header.ranks = static_cast<uint16_t>(hosts_.ranks());
  header.ll_flag_mask = (1U << settings_.tuning.ll_flag_bits) - 1;
  header.is_collective = true;
  header.scratch_slots = scratch_slots_;
  header.scratch = scratch_ ? scratch_->data() : nullptr;
  return header;
}

LaunchHeader CudaLinks::message_header() const {
  LaunchHeader header = collective_header();
  header.links = message_layout(share_.blocks());
  header.counters += size_t{collective_layout(share_.blocks()).lanes} * health_.members().ranks;
  header.is_collective = false;
  header.scratch = nullptr;  // Messages are coded straight from and into their tensors.
  return header;
}

}  // namespace mycoll
