#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/collective.h"
#include "base/compression.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/name_filter.h"

namespace mycoll {

// Sizes and thresholds, in bytes unless they count something else. They are not user settings:
// tests and benchmarks vary them. All ranks must have the same values.
//
// A *_staging_bytes is the budget for one slot from every peer together, on one lane, and a
// *_slot_limit caps the size of a single slot.
struct Tuning {
  uint32_t cpu_staging_bytes = 2 << 20;
  uint32_t cpu_slot_limit = 64 << 10;
  uint32_t cpu_lanes = 0;            // Zero gives one lane for each core that a rank has to itself.
  uint32_t cpu_help_from = 1 << 20;  // Smaller calls would end before a helper thread woke.

  uint32_t cuda_lanes_per_block = 4;
  uint32_t cuda_staging_bytes = 112 << 10;
  uint32_t cuda_slot_limit = 64 << 10;
  uint32_t cuda_shared_slot_limit = 32 << 10;  // If all ranks share one GPU.
  uint32_t cuda_min_slice = 1 << 10;
  uint32_t cuda_streaming_from = 4 << 20;  // Calls this large keep their tensors out of the cache.
  uint32_t cuda_specialise = 1;            // Zero leaves every plan to the interpreter.
  uint32_t cuda_argument_limit = 8192;     // Longer plans are cut into several kernels.
  // If nonzero, the topology assumes that local rank i uses the machine's GPU i.
  uint32_t cuda_gpu_by_local_rank = 0;
  uint32_t cuda_overlaps_launches = 1;        // Nonzero enables programmatic dependent launch.
  uint32_t cuda_header_first_from = 8 << 20;  // Calls this large may poll headers before payloads.
  uint32_t cuda_zero_copy_from = 4 << 20;
  // For sends and receives on one host, in place of cuda_staging_bytes and cuda_slot_limit.
  uint32_t cuda_message_staging_bytes = 1 << 20;
  uint32_t cuda_message_slot_limit = 128 << 10;
  // For collectives of GPUs that only PCIe joins. Coding needs this many lanes, with an SM for
  // each.
  uint32_t pcie_lanes = 32;
  uint32_t pcie_slot_limit = 128 << 10;
  uint32_t pcie_block_rate = 6000;  // The MB/s that a block moves each way over PCIe, uncoded.
  // The MB/s at which one worker writes, and how long its fence then takes. They decide how many
  // may write over PCIe at once. A rate of zero sets no limit.
  uint32_t pcie_writer_rate = 16000;
  uint32_t pcie_fence_ns = 8000;
  uint32_t stream_staging_bytes = 8 << 20;
  uint32_t stream_from = 4 << 20;  // The smallest call that Executor::kOverlap runs stream-ordered.
  uint32_t ll_limit = 0;  // The largest part sent by LL. Zero leaves that to the scheduler.
  uint32_t ll_slot_payload = 2 << 10;
  uint32_t ll_flag_bits = 31;  // LL flags repeat after two to the power of this many messages.
  uint32_t ll128_runs = 4;     // The most runs of tiles (one for each warp) in an LL128 slice.
  uint32_t ll128_tears = 0;    // For tests: nonzero sends LL128 flags ahead of their data.

  // In a group that spans hosts, the net_* values replace their cpu_* and cuda_* counterparts.
  uint32_t net_cpu_lanes = 4;
  uint32_t net_cuda_lanes = 16;
  uint32_t net_slot_limit = 256 << 10;
  uint32_t net_cuda_min_slice = 32 << 10;
  uint32_t net_ll_slot_payload = 8 << 10;  // For the links within a host.
  // What a rank's links for all_to_all, gather and scatter may take in host memory. With GPUDirect
  // RDMA, they take as much again on the GPU.
  uint32_t net_pool_bytes = 126 << 20;
  uint32_t net_stripes = 0;  // Connections to each remote peer. Zero picks a number automatically.

  // Compression::kAuto codes while a rank's measured link rate is below this many MB/s. Kernels
  // code faster for links through host memory than for the network, because they have more blocks
  // there.
  uint32_t cpu_code_below = 1000;
  uint32_t cuda_code_below = 12000;
  uint32_t host_memory_code_below = 20000;

  uint32_t first_call_number = 1;  // The number of a group's first CPU and first CUDA collective.
  // Zero turns the call history off, to measure its cost. Diagnoses that rely on it are then lost.
  uint32_t keeps_history = 1;
  // Zero keeps no payloads to send again, to measure what that costs. A connection that breaks with
  // messages on their way is then lost.
  uint32_t keeps_payloads = 1;
};

struct AllowedTransports {
  bool p2p = true;
  bool shm = true;
  bool ib = true;
  bool tcp = true;

  [[nodiscard]] bool has_network() const { return ib || tcp; }
  // Whether ranks on one host exchange data through memory instead of over the network. With only
  // p2p allowed, CPU tensors still do, since they need some transport.
  [[nodiscard]] bool is_local(bool on_cuda) const {
    return shm || (on_cuda && p2p) || !has_network();
  }
};

// Which executor runs the CUDA collectives of a group that is on one host.
enum class Executor : uint8_t {
  kAuto,  // Stream-ordered if ranks are time-sliced on one GPU, else fused.
  kFused,
  kStream,
  kOverlap,  // As kAuto, but large calls are always stream-ordered.
};
inline constexpr std::array kExecutors{Executor::kAuto, Executor::kFused, Executor::kStream,
                                       Executor::kOverlap};

constexpr std::string_view name_of(Executor executor) {
  constexpr std::array<std::string_view, kExecutors.size()> kNames{"auto", "fused", "stream",
                                                                   "overlap"};
  return kNames.at(static_cast<size_t>(executor));
}

// How far apart two devices may be to access each other's memory over PCIe.
enum class PcieReach : uint8_t { kNone, kPcieSwitch, kNumaNode, kHost };

// The settings for connections between hosts. They may differ between ranks.
struct NetworkSettings {
  std::string host_id;           // MYCOLL_HOSTID
  NameFilter interfaces;         // MYCOLL_SOCKET_IFNAME
  NameFilter adapters;           // MYCOLL_IB_HCA
  std::optional<int> gid_index;  // MYCOLL_IB_GID_INDEX
  int traffic_class = 0;         // NCCL_IB_TC
  int service_level = 0;         // NCCL_IB_SL
  int partition_index = 0;       // NCCL_IB_PKEY
  // NCCL_IB_TIMEOUT: a packet is sent again after 4.096 us times two to this power, or never if it
  // is 0. NCCL's default is 20, but a queue pair that gives up costs us only a new connection.
  int ack_timeout = 18;
  // NCCL_IB_RETRY_CNT. The default is one below the maximum, which some drivers take for "for
  // ever".
  int retries = 6;
  int queue_pairs = 1;           // NCCL_IB_QPS_PER_CONNECTION
  bool relaxes_ordering = true;  // NCCL_IB_PCI_RELAXED_ORDERING
  bool uses_ece = true;          // NCCL_IB_ECE_ENABLE
  bool keeps_to_rails = false;   // NCCL_CROSS_NIC=0
  // NCCL_NET_GDR_LEVEL. Through a host bridge, a NIC reads GPU memory more slowly than host memory.
  PcieReach gpu_direct_reach = PcieReach::kPcieSwitch;

  [[nodiscard]] std::chrono::nanoseconds time_to_resend() const {
    return std::chrono::nanoseconds(int64_t{4096} << ack_timeout);
  }

  // For messages, the variables that gave these settings, as Variable::source() writes them.
  std::string gid_index_source;
  std::string ib_disabled_by;
};

// What a group reads from the environment when it is made.
struct Settings {
  static constexpr int kMaxCtasLimit = 128;

  std::optional<Algorithm> algorithm;   // MYCOLL_ALGO
  std::optional<Protocol> protocol;     // MYCOLL_PROTO
  Executor executor = Executor::kAuto;  // MYCOLL_EXECUTOR
  int max_ctas = 32;                    // MYCOLL_MAX_CTAS
  bool is_reproducible = false;         // MYCOLL_REPRODUCIBLE
  bool asks_for_reproducible = false;   // If any rank sets it, all get is_reproducible.
  // This rank will ask for its CUDA set-up as soon as it has joined.
  bool is_bound_to_gpu = false;
  // MYCOLL_COMPRESSION: the mode that a group starts in.
  Compression compression = Compression::kAuto;
  AllowedTransports transports;             // MYCOLL_TRANSPORTS
  std::optional<PcieReach> p2p_reach;       // NCCL_P2P_LEVEL
  bool ends_process_on_cuda_fault = true;   // MYCOLL_ASYNC_ERROR_HANDLING
  std::optional<int> nccl_timeout_seconds;  // MYCOLL_NCCL_TIMEOUT
  NetworkSettings network;
  Log log;                 // MYCOLL_DEBUG
  Variable topology_file;  // MYCOLL_TOPO_FILE
  Tuning tuning;
  // A sentence for each variable that has no effect, though the user meant it to have one.
  std::vector<std::string> warnings;

  // Reads the settings. Throws a UsageError that names the variable if one of ours has a bad value.
  // With `is_for_nccl`, the group stands in for one of NCCL's, and never for one of Gloo's.
  static Settings from_environment(bool is_for_nccl = false);
  // Reads `topology_file` alone, for reports that must work whatever the other settings are.
  static Variable topology_file_in(Environment& environment);

  // Throws a UsageError if the other settings rule out `mode`.
  void check_compression(Compression mode) const;

  // Everything that ranks must agree on, as words of the form NAME=value.
  [[nodiscard]] std::string summary() const;
};

// Reads a mode's name as MYCOLL_COMPRESSION is read. Throws a UsageError if there is no such mode.
Compression compression_named(const std::string& name);

}  // namespace mycoll
