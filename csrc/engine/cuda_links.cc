#include "engine/cuda_links.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/log.h"
#include "net/cuda_transports.h"
#include "sched/scheduler.h"

namespace mycoll {
namespace {

// A message gets a quarter of the blocks, so that several can be in flight side by side.
constexpr uint32_t kMessageShare = 4;

LinkLayout layout_for(uint32_t begin, uint32_t blocks, int ranks, const Tuning& tuning) {
  return {begin, blocks * tuning.cuda_lanes_per_block,
          slot_bytes_for(ranks, tuning.cuda_staging_bytes, tuning.cuda_slot_limit),
          tuning.ll_slot_payload};
}

// The number of multiprocessors, then what tells this GPU from all others.
std::string label_of(int device) {
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, device), "cudaGetDeviceProperties");
  return concat(properties.multiProcessorCount, ' ',
                std::string_view(properties.uuid.bytes, sizeof(properties.uuid.bytes)));
}

std::vector<std::shared_ptr<Transport>> transports_for(const AllowedTransports& allowed, int device,
                                                       cudaStream_t stream) {
  std::vector<std::shared_ptr<Transport>> transports;
  if (allowed.p2p) transports.push_back(make_p2p_transport(device, stream));
  if (allowed.shm) transports.push_back(make_pinned_shm_transport(stream));
  return transports;
}

}  // namespace

CudaLinks::CudaLinks(int device, Neighbours& neighbours, Health& health, const Settings& settings)
    : health_(health),
      tuning_(settings.tuning),
      max_blocks_(settings.max_ctas),
      collective_layout_(layout_for(kProbeBytes, max_blocks_, health.roster().ranks, tuning_)),
      message_layout_(layout_for(collective_layout_.end(), ceil_div(max_blocks_, kMessageShare),
                                 health.roster().ranks, tuning_)),
      label_(label_of(device)),
      stream_(cuda::make_stream()),
      status_(&health.page(), sizeof(StatusPage)),
      counters_(cuda::make_zeroed_buffer(sizeof(LinkCounters) * health.roster().ranks *
                                             (collective_layout_.lanes + message_layout_.lanes),
                                         stream_.get())),
      stopped_(cuda::make_zeroed_buffer(sizeof(uint32_t), stream_.get())),
      connector_(neighbours, Topic::kDeviceLinks,
                 transports_for(settings.transports, device, stream_.get()), message_layout_.end(),
                 label_),
      peer_memory_(health.roster().ranks) {}

void CudaLinks::connect(const std::vector<int>& peers) {
  try {
    const cuda::OutsideCapture outside_capture;
    connector_.connect(peers, health_.patience());
  } catch (const Error& error) {
    health_.fail(error.what());
  }
  refresh();
}

void CudaLinks::refresh() {
  const Roster& roster = health_.roster();
  std::map<std::string, uint32_t> ranks_by_gpu{{label_, 1}};
  for (int rank = 0; rank < roster.ranks; ++rank) {
    const Connection& connection = connector_[rank];
    if (!connection.is_ready()) continue;
    if (rank != roster.rank) ++ranks_by_gpu[connection.peer_label];
    const bool is_new = peer_memory_[rank].inbox == nullptr;
    if (is_new && rank == roster.rank + 1 && !connection.refusals.empty()) {
      log_line(roster.name(roster.rank), " reaches ", roster.name(rank), " through host memory (",
               connection.refusals, ')');
    }
    peer_memory_[rank] = {connection.inbox->data(), connection.outbox->data()};
  }
  // A block fills a multiprocessor. Kernels that wait for each other deadlock unless all their
  // blocks are resident, and a GPU with one rank still keeps half for other groups and compute.
  for (const auto& [label, ranks] : ranks_by_gpu) {
    const auto multiprocessors = static_cast<uint32_t>(std::strtoul(label.c_str(), nullptr, 10));
    max_blocks_ = std::clamp(multiprocessors / std::max(ranks, 2U), 1U, max_blocks_);
  }
}

LaunchHeader CudaLinks::collective_header() const {
  LaunchHeader header{};
  header.links = collective_layout_;
  header.links.lanes = max_blocks_ * tuning_.cuda_lanes_per_block;
  header.counters = static_cast<LinkCounters*>(counters_.get());
  header.stopped = static_cast<uint32_t*>(stopped_.get());
  header.status = static_cast<StatusPage*>(status_.on_device());
  header.ll_flag_mask = (1U << tuning_.ll_flag_bits) - 1;
  header.is_collective = true;
  return header;
}

LaunchHeader CudaLinks::message_header() const {
  LaunchHeader header = collective_header();
  header.links = message_layout_;
  header.counters += size_t{collective_layout_.lanes} * health_.roster().ranks;
  header.is_collective = false;
  return header;
}

}  // namespace mycoll
