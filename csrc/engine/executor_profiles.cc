#include "engine/executor_profiles.h"

#include <algorithm>

#include "base/error.h"
#include "base/layout/launch.h"
#include "sched/algorithms/algorithms.h"

namespace mycoll {
namespace {

// Fitted to ranks that shared one H100 or H200, and to a virtual Xeon with 16 cores.
// benchmarks/predictions.py shows how well they fit another machine.
constexpr Speeds kCudaSpeeds{
    .simple = {.call = 1, .stage = 2.4, .operand = 0.35},
    .ll = {.call = 1, .stage = 1.9, .operand = 0.25},
    .direct_ll = {.call = 1.2, .stage = 0.35, .message = 0.2},
    .direct_ll128 = {.call = 1, .stage = 0.55, .message = 0.19, .conversions = 0.5},
    .transfers = {.call = 1, .stage = 0.3, .message = 0.05},
    .serial_simple = {.call = 1.2, .stage = 1.8, .message = 0.15},
    .serial_ll = {.call = 1.2, .stage = 1, .message = 0.15},
    .lane_bandwidth = 28,
    .memory_bandwidth = 3400};
constexpr Speeds kStreamSpeeds{.simple = {.call = 5, .stage = 10, .operand = 5},
                               .ll = {},
                               .direct_ll = {},
                               .lane_bandwidth = 1500,
                               .memory_bandwidth = 3400};
// GB/s of operands, as Speeds::lane_bandwidth.
constexpr double kBlockBandwidthOverHostMemory = 22;
constexpr double kMicrosecondsPerTimeSlice = 145;  // For a GPU to switch to another process.
constexpr Speeds kCpuSpeeds{.simple = {.call = 11, .stage = 0.3, .operand = 0.08},
                            .ll = {},
                            .direct_ll = {},
                            .lane_bandwidth = 20,
                            .memory_bandwidth = 200};

// Coding a smaller part would add more latency than it saves on the slow links that each device
// typically has: 1 Gbit/s for a CPU, 10 for a GPU.
constexpr uint32_t kLeastCodedCpuPart = 16 << 10;
constexpr uint32_t kLeastCodedCudaPart = 128 << 10;

// A coded block that is partly empty costs as much as a full one.
uint32_t slice_granule_for(const Hosts& hosts) {
  return hosts.count() > 1 ? kCodedBlockBytes : kSlotGranule;
}

// The bytes of a kernel's argument that one step of a ring takes, with its stage, its operands and
// its share of the parts.
constexpr uint32_t kBytesPerStep =
    sizeof(Stage) + sizeof(Step) + 4 * sizeof(Operand) + sizeof(Part);

}  // namespace

ExecutorCaps cpu_caps(const Settings& settings, const Hosts& hosts) {
  const Tuning& tuning = settings.tuning;
  const bool crosses_network = hosts.count() > 1;
  // With many peers, a pass's slots would no longer stay in a core's cache.
  const uint32_t slot_limit = tuning.cpu_slot_limit / (hosts.ranks() > 4 ? 2 : 1);
  return {.forced = settings.algorithm,
          .is_reproducible = settings.is_reproducible,
          // On one host the number of threads varies between runs, so the cost model assumes one.
          .passes_at_once = crosses_network ? tuning.net_cpu_lanes : 1,
          .slot_bytes = crosses_network
                            ? network_slot_bytes(hosts.ranks(), tuning.net_slot_limit)
                            : slot_bytes_for(hosts.ranks(), tuning.cpu_staging_bytes, slot_limit),
          .min_slice = kSlotGranule,
          .slice_granule = slice_granule_for(hosts),
          .least_coded_part = kLeastCodedCpuPart,
          .codes_below = 1e-3 * tuning.cpu_code_below,
          .speeds = kCpuSpeeds};
}

void check_cuda_limits(const Settings& settings, const Hosts& hosts) {
  // A kernel has at most kMaxLaunchPeers peers. One step can name all ranks of its host, and up to
  // three on other hosts.
  const int most = hosts.count() == 1 ? kMaxLaunchPeers : kMaxLaunchPeers - 2;
  require(hosts.max_size() <= most, "CUDA tensors need a group with at most ", most,
          " ranks on a host, but this one has ", hosts.max_size());
  if (!settings.algorithm || !descriptor_of(*settings.algorithm).connects_all_pairs) return;
  require(hosts.ranks() <= kMaxLaunchPeers, "MYCOLL_ALGO=", name_of(*settings.algorithm),
          " takes CUDA tensors on at most ", kMaxLaunchPeers, " ranks");
}

ExecutorCaps cuda_caps(const Settings& settings, const Hosts& hosts, const LinkLayout& layout) {
  const Tuning& tuning = settings.tuning;
  const bool crosses_network = hosts.count() > 1;
  Speeds speeds = kCudaSpeeds;
  if (crosses_network) speeds.lane_bandwidth *= kMaxWorkersPerBlock;  // A lane has a whole block.
  return {.forced = settings.algorithm,
          .forced_protocol = settings.protocol,
          .is_reproducible = settings.is_reproducible,
          .lanes = layout.lanes,
          .passes_at_once = layout.lanes,
          .slot_bytes = layout.slot_bytes,
          .min_slice = crosses_network ? tuning.net_cuda_min_slice : tuning.cuda_min_slice,
          .slice_granule = slice_granule_for(hosts),
          .least_coded_part = kLeastCodedCudaPart,
          .codes_below = 1e-3 * tuning.cuda_code_below,
          .ll_payload_bytes = layout.ll_payload_bytes,
          .ll128_payload_bytes = layout.ll128_slot_bytes / kSlotGranule * kLl128TileBytes,
          .ll128_run_bytes = ll128_tiles_per_run(hosts.ranks()) * kLl128TileBytes,
          .ll_limit = tuning.ll_limit,
          .steps_per_kernel = tuning.cuda_argument_limit / kBytesPerStep,
          .specialises = tuning.cuda_specialise != 0,
          .crosses_network = crosses_network,
          .speeds = speeds};
}

// The model prices LL's flags, but not that polling reads a payload in host memory again and again.
// There, LL was faster than Simple until a rank sent this much.
ExecutorCaps cuda_caps(const Settings& settings, const GroupTopology& topology,
                       const LinkLayout& layout) {
  constexpr uint32_t kMostLlBytesOverPcie = 32 << 10;
  ExecutorCaps caps = cuda_caps(settings, topology.hosts(), layout);
  if (!is_bound_by_pcie(topology)) return caps;
  if (caps.ll_limit == 0) caps.ll_limit = kMostLlBytesOverPcie / (topology.hosts().ranks() - 1);
  // Where it does not code, a large call has so few blocks that their rate counts too.
  if (const double link = topology.ring_bandwidth();
      has_only_host_memory(topology) && 1e3 * link >= settings.tuning.host_memory_code_below) {
    caps.speeds.lane_bandwidth =
        kBlockBandwidthOverHostMemory * blocks_for_pcie(link, settings.tuning) / caps.lanes;
  }
  caps.multicasts = suits_multicast(topology, settings.tuning);
  return caps;
}

uint32_t stream_slot_bytes(const Settings& settings, const Hosts& hosts, uint32_t blocks) {
  const uint64_t staging =
      uint64_t{settings.tuning.stream_staging_bytes} * blocks / settings.max_ctas;
  // A little less than a power of two, to leave room for the kProbeBytes at the start of the inbox.
  return std::max(slot_bytes_for(hosts.ranks(), staging, staging), 8 * kSlotGranule) -
         4 * kSlotGranule;
}

ExecutorCaps stream_caps(const Settings& settings, const Hosts& hosts, uint32_t slot_bytes,
                         bool is_time_sliced) {
  Speeds speeds = kStreamSpeeds;
  if (is_time_sliced) speeds.simple.stage += kMicrosecondsPerTimeSlice * (hosts.ranks() - 1);
  return {.forced = settings.algorithm,
          .is_reproducible = settings.is_reproducible,
          .slot_bytes = slot_bytes,
          .min_slice = kSlotGranule,
          .speeds = speeds};
}

ExecutorCaps nominal_caps(const Settings& settings, const GroupTopology& topology, bool on_cuda,
                          Collective collective) {
  const Hosts& hosts = topology.hosts();
  if (!on_cuda) return cpu_caps(settings, hosts);
  const LinkUse use = link_use_for(collective, settings, hosts);
  const LinkLayout layout = cuda_layout(settings, hosts, settings.max_ctas, use);
  return cuda_caps(
      settings, topology,
      use == LinkUse::kCollectives ? fitted_to(topology, layout, settings.tuning) : layout);
}

}  // namespace mycoll
