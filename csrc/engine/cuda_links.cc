#include "engine/cuda_links.h"

#include <algorithm>
#include <map>
#include <sstream>

#include "base/log.h"
#include "net/cuda_transports.h"
#include "sched/scheduler.h"

namespace mycoll {
namespace {

// A message gets a quarter of the blocks, so that several can be in flight side by side.
constexpr uint32_t kMessageShare = 4;

std::vector<std::shared_ptr<Transport>> transports_for(const AllowedTransports& allowed, int device,
                                                       cudaStream_t stream) {
  std::vector<std::shared_ptr<Transport>> transports;
  if (allowed.p2p) transports.push_back(make_p2p_transport(device, stream));
  if (allowed.shm) transports.push_back(make_pinned_shm_transport(stream));
  return transports;
}

}  // namespace

// What a rank tells its peers about itself.
struct CudaLinks::Label {
  uint32_t blocks = 0;
  uint32_t multiprocessors = 0;
  std::string gpu;  // Tells it from all others.

  static std::string write(uint32_t blocks, int device) {
    cudaDeviceProp properties{};
    cuda::check(cudaGetDeviceProperties(&properties, device), "cudaGetDeviceProperties");
    std::string text = concat(blocks, ' ', properties.multiProcessorCount, ' ');
    for (const unsigned char byte : properties.uuid.bytes) text += concat(int{byte}, '-');
    return text;
  }

  static Label read(const std::string& text) {
    Label label;
    std::istringstream(text) >> label.blocks >> label.multiprocessors >> label.gpu;
    label.blocks = std::clamp<uint32_t>(label.blocks, 1, Settings::kMaxCtasLimit);
    return label;
  }
};

CudaLinks::CudaLinks(int device, Neighbours& neighbours, Health& health, const Settings& settings)
    : health_(health),
      tuning_(settings.tuning),
      share_(health.roster(), settings.max_ctas),
      max_blocks_(share_.blocks()),
      label_(Label::write(share_.blocks(), device)),
      stream_(cuda::set_up_stream(device)),
      status_(&health.page(), sizeof(StatusPage)),
      counters_(cuda::make_zeroed_buffer(
          sizeof(LinkCounters) * health.roster().ranks *
              (collective_layout(share_.blocks()).lanes + message_layout(share_.blocks()).lanes),
          stream_.get())),
      stopped_(cuda::make_zeroed_buffer(sizeof(uint32_t), stream_.get())),
      connector_(
          neighbours, Topic::kDeviceLinks,
          transports_for(settings.transports, device, stream_.get()), label_,
          [this](const std::string& label) { return inbox_bytes(Label::read(label).blocks); }),
      collective_memory_(health.roster().ranks),
      message_memory_(health.roster().ranks),
      message_lanes_(health.roster().ranks) {}

LinkLayout CudaLinks::collective_layout(uint32_t blocks) const {
  return {
      kProbeBytes, blocks * tuning_.cuda_lanes_per_block,
      slot_bytes_for(health_.roster().ranks, tuning_.cuda_staging_bytes, tuning_.cuda_slot_limit),
      tuning_.ll_slot_payload};
}

// It counts from the end of the collectives' lanes, which differs by inbox.
LinkLayout CudaLinks::message_layout(uint32_t blocks) const {
  LinkLayout layout = collective_layout(ceil_div(blocks, kMessageShare));
  layout.begin = 0;
  return layout;
}

size_t CudaLinks::inbox_bytes(uint32_t blocks) const {
  return collective_layout(blocks).end() + message_layout(blocks).end();
}

CudaLinks::Label CudaLinks::label_of(int rank) const {
  return Label::read(rank == health_.roster().rank ? label_ : connector_[rank].peer_label);
}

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
  std::map<std::string, uint32_t> ranks_by_gpu;
  for (int rank = 0; rank < roster.ranks; ++rank) {
    const Connection& connection = connector_[rank];
    if (!connection.is_ready() && rank != roster.rank) continue;
    // A block fills a multiprocessor. Kernels that wait for each other deadlock unless all their
    // blocks are resident, and a GPU with one rank still keeps half for other groups and compute.
    const Label label = label_of(rank);
    const uint32_t resident = label.multiprocessors / std::max(++ranks_by_gpu[label.gpu], 2U);
    max_blocks_ = std::clamp(std::min(resident, label.blocks), 1U, max_blocks_);
    if (!connection.is_ready() || collective_memory_[rank].inbox != nullptr) continue;

    if (rank == roster.rank + 1 && !connection.refusals.empty()) {
      log_line(roster.name(roster.rank), " reaches ", roster.name(rank), " through host memory (",
               connection.refusals, ')');
    }
    const PeerMemory memory{connection.inbox->data(), connection.outbox->data()};
    collective_memory_[rank] = memory;
    message_memory_[rank] = {memory.inbox + collective_layout(share_.blocks()).end(),
                             memory.outbox + collective_layout(label.blocks).end()};
    message_lanes_[rank] = message_layout(std::min(share_.blocks(), label.blocks)).lanes;
  }
}

LaunchHeader CudaLinks::collective_header() const {
  LaunchHeader header{};
  header.links = collective_layout(max_blocks_);
  header.counters = static_cast<LinkCounters*>(counters_.get());
  header.stopped = static_cast<uint32_t*>(stopped_.get());
  header.status = static_cast<StatusPage*>(status_.on_device());
  header.ll_flag_mask = (1U << tuning_.ll_flag_bits) - 1;
  header.is_collective = true;
  return header;
}

LaunchHeader CudaLinks::message_header() const {
  LaunchHeader header = collective_header();
  header.links = message_layout(share_.blocks());
  header.counters += size_t{collective_layout(share_.blocks()).lanes} * health_.roster().ranks;
  header.is_collective = false;
  return header;
}

}  // namespace mycoll
