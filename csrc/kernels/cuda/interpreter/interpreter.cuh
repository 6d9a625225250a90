// The plan interpreter. Each worker (one row of a block's threads) runs a plan for one lane at a
// time.
//
// A stage has three phases. One thread per operand waits for its link and resolves it to a port;
// then all threads move the data; then each operand's thread signals its link.
#pragma once

#include <type_traits>

#include "kernels/cuda/interpreter/coded_step.cuh"
#include "kernels/cuda/interpreter/write_throttle.cuh"

namespace mycoll::device {

// A worker's view of the link to one peer, on its current lane.
struct LinkState {
  uint64_t sent;
  uint64_t received;
  uint64_t credit;  // The peer's count of our messages, as last read.
  uint64_t sent_by_earlier_jobs;
  // The arrays are for sending and for receiving, which are done by different threads.
  std::byte* proxy_slots[2];  // LinkCredit::slots.
  uint32_t multicasts[2];     // So far in this job.
};

// The size and protocol of the slice that a step moves in the current pass.
struct StepSlice {
  uint32_t bytes;
  Protocol protocol;
};

// One worker's state, in shared memory.
struct WorkerMemory {
  Port ports[kMaxStageOperands];
  LinkState links[kMaxLaunchPeers];
  StepSlice slices[kMaxStageOperands / 2];
  // A bit for each operand that is unaligned or holds widened partial sums, either of which keeps
  // its step from using AlignedAccess.
  uint32_t needs_slow_path[kBlockThreads / kWarpSize];
};

struct CodingWorkerMemory : WorkerMemory {
  CodingMemory coding;
  LinkProfile profiles[kMaxLaunchPeers];
};

// Only with kCodes can it run a Job::may_code over links that may code. That is a kernel of its
// own, since the mere presence of the codec slows plain steps by a fifth.
template <class Format, bool kCodes>
class Interpreter {
 public:
  using Memory = std::conditional_t<kCodes, CodingWorkerMemory, WorkerMemory>;

  __device__ Interpreter(const LaunchHeader& launch, const Peer* peers, Memory& memory)
      : launch_(launch), peers_(peers), memory_(memory), thread_(threadIdx.x) {}

  // Runs the passes of `job` that fall to `lane`. Returns false, in all threads, after a fault.
  __device__ __forceinline__ bool run(const JobHeader& job, uint32_t lane) {
    job_ = &job;
    lane_ = link_lane(launch_, lane);
    if (!sync_worker_unless(!load_links())) return false;
    for (uint64_t slice = job.first_slice + lane - job.first_lane; slice < job.end_slice;
         slice += job.stride) {
      for (uint32_t stage = 0; stage < job.stage_count; ++stage) {
        const uint32_t writers = stage == 0 ? job.writers : 0;
        if (!run_stage(table<Stage>(job.stages_at) + stage, slice, writers)) return false;
      }
    }
    return true;
  }

 private:
  static constexpr int kWidening = widening_of<Format>();

  // What an operand's thread must write to its peer once the data has moved: a header for a slot
  // that was filled, or a credit for one that was read.
  struct Signal {
    enum Kind : uint8_t { kNothing, kHeader, kFenceAndHeader, kCredit };
    Kind kind = kNothing;
    uint32_t peer = 0;
    uint64_t message = 0;
    uint64_t part_bytes = 0;
  };

  template <class T>
  __device__ __forceinline__ const T* table(uint32_t offset) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(job_) + offset);
  }

  __device__ __forceinline__ const Part& part_of(const Operand& operand) const {
    return table<Part>(sizeof(JobHeader))[operand.index];
  }

  // Loads each link's counters and credit into shared memory, one thread for each peer. Returns
  // false if the group has been stopped.
  __device__ __forceinline__ bool load_links() {
    if (thread_ >= launch_.peer_count) return true;
    const Peer& peer = peers_[thread_];
    const bool stopped = load_stopped(launch_);
    const LinkCounters counters = load_counters(launch_, lane_, peer.rank);
    const LinkCredit credit = load_link_credit(launch_, lane_, peer);
    if constexpr (kCodes) {
      LinkProfile& profile = memory_.profiles[thread_] = peer.link;
      if (profile.crosses_network)
        profile.is_slow = !load_is_fast(launch_, lane_, peer.memory.inbox);
    }
    memory_.links[thread_] = {counters.sent,
                              counters.received,
                              credit.messages,
                              counters.sent,
                              {credit.slots, credit.slots},
                              {}};
    return !stopped;
  }

  __device__ __forceinline__ bool run_stage(const Stage* stage, uint64_t slice, uint32_t writers) {
    const Step* steps = table<Step>(job_->steps_at) + stage[0].first_step;
    const Operand* operands = table<Operand>(job_->operands_at) + stage[0].first_operand;
    const uint32_t step_count = stage[1].first_step - stage[0].first_step;
    const uint32_t operand_count = stage[1].first_operand - stage[0].first_operand;

    Signal signal;
    bool failed = false;
    bool needs_slow_path = false;
    if (thread_ < operand_count)
      failed = !open_port(steps, operands, slice, signal, needs_slow_path);
    const uint32_t slow_path_in_warp = __ballot_sync(~0U, needs_slow_path);
    if (thread_ % kWarpSize == 0) memory_.needs_slow_path[thread_ / kWarpSize] = slow_path_in_warp;
    if (!sync_worker_unless(failed)) return false;

    if (writers != 0) begin_writing(launch_, writers);
    uint32_t tiles = 0;
    for (uint32_t step = 0; step < step_count; ++step) {
      if constexpr (kCodes) {
        if (!code_and_move(steps[step], memory_.slices[step], tiles, failed)) return false;
      } else {
        move(steps[step], memory_.slices[step], tiles, failed);
      }
    }
    if constexpr (kCodes) {
      if (thread_ < operand_count) share_coded_size(steps[operands[thread_].step], signal);
    }
    if (!sync_worker_unless(failed)) return false;

    send(signal);
    if (writers != 0) end_writing(launch_);
    return true;
  }

  // A multicast is coded once, for the step's last counted destination. The others announce that.
  __device__ __forceinline__ void share_coded_size(const Step& step, const Signal& signal) const {
    const uint32_t last = step.first_operand + step.sources + step.destinations - 1;
    Payload* payloads = memory_.coding.payloads;
    if (thread_ > last && signal.kind != Signal::kNothing) payloads[thread_] = payloads[last];
  }

  // Returns false, in all threads, if a coded source is malformed.
  __device__ __forceinline__ bool code_and_move(const Step& step, StepSlice slice, uint32_t& tiles,
                                                bool& failed) const {
    const CodedStep<codec::LossyFormat<Format>> coded(launch_, *job_, lane_, step, slice.bytes,
                                                      memory_.ports, memory_.coding);
    const bool is_coded = coded.is_needed();
    if (is_coded && !coded.decode_sources()) return false;
    if (!is_coded || step.folds) move(step, slice, tiles, failed, is_coded);
    if (is_coded) coded.deliver();
    return true;
  }

  // Resolves this thread's operand to a port for slice `index`, and waits until its link, if any,
  // is ready. Returns false after a fault.
  __device__ __forceinline__ bool open_port(const Step* steps, const Operand* operands,
                                            uint64_t index, Signal& signal, bool& needs_slow_path) {
    const Operand operand = operands[thread_];
    const Step step = steps[operand.step];
    const bool is_local =
        operand.kind != OperandKind::kPeer && operand.kind != OperandKind::kMulticastPeer;
    const Part part = part_of(is_local ? operand : operands[step.extent]);
    const bool active = part.has_slice(index);
    const Slice slice = active ? part.slice(index) : Slice{};
    if (thread_ == step.extent) memory_.slices[operand.step] = {slice.bytes, part.protocol};
    if (!active) return true;

    needs_slow_path = is_wide(operand) || (is_local && !is_aligned(slice.data, kPackBytes));
    if (!is_local) {
      const bool is_source = thread_ < step.first_operand + step.sources;
      return open_link(operand, is_source, part, slice.bytes, signal);
    }
    open_tensor(operand, part, slice);
    return true;
  }

  __device__ __forceinline__ static bool is_wide(const Operand& operand) {
    return operand.partial && kWidening > 1;
  }

  __device__ __forceinline__ void open_tensor(const Operand& operand, const Part& part,
                                              Slice slice) const {
    if constexpr (kCodes) memory_.coding.payloads[thread_] = {};
    // The stream-ordered executor passes its slots as parts, which may then hold partials.
    memory_.ports[thread_] = {
        is_wide(operand) ? part.data + (slice.data - part.data) * kWidening : slice.data,
        0,
        0,
        launch_.streaming ? PortKind::kStreamedTensor : PortKind::kTensor,
        operand.partial,
        operand.kind == OperandKind::kInput && launch_.op == ReduceOp::kPremulSum};
  }

  // Takes the link's next message, for a slice of `slice_bytes`, and waits until its slot is ready.
  // Returns false after a fault.
  __device__ __forceinline__ bool open_link(const Operand& operand, bool is_source,
                                            const Part& part, uint32_t slice_bytes,
                                            Signal& signal) {
    Port& port = memory_.ports[thread_];
    const uint32_t peer = operand.index;
    // The proxy would have to check every flag of a payload, so the network carries only Simple.
    const Protocol protocol = peers_[peer].link.crosses_network ? Protocol::kSimple : part.protocol;
    const bool is_flagged = protocol != Protocol::kSimple;
    LinkState& link = memory_.links[peer];
    const uint64_t message = is_source ? link.received++ : link.sent++;
    LinkCounters& counters = counters_of(launch_, lane_, peers_[peer].rank);
    (is_source ? counters.received : counters.sent) = message + 1;

    std::byte* box = is_source ? peers_[peer].memory.inbox : peers_[peer].memory.outbox;
    port = {box + launch_.links.slot(lane_, message, protocol),
            flag_of(launch_, message),
            static_cast<uint16_t>(peers_[peer].rank),
            is_flagged ? PortKind::kFlaggedSlot : PortKind::kSlot,
            operand.partial,
            false};
    uint64_t least_credit = max(message + 1, uint64_t{kSlotDepth}) - kSlotDepth;
    if (operand.kind == OperandKind::kMulticastPeer) {
      port.data = (is_source ? peers_[peer].multicast_slots : launch_.multicast_slots) +
                  launch_.links.multicast_slot(lane_, link.multicasts[is_source]++);
      // Each job starts with the first slot, which the previous job's last message may be in.
      least_credit = max(least_credit, link.sent_by_earlier_jobs);
    }
    signal = {
        is_source ? Signal::kCredit : (is_flagged ? Signal::kHeader : Signal::kFenceAndHeader),
        peer, message, part.bytes};
    if (!await_link(signal, least_credit)) return false;
    const uint32_t bytes =
        is_wide(operand) ? round_up(slice_bytes, kSlotGranule) * kWidening : slice_bytes;
    if constexpr (kCodes)
      memory_.coding.payloads[thread_] = payload_of(signal, port, part.protocol, bytes);
    return !peers_[peer].link.crosses_network || open_proxied(signal, port, bytes);
  }

  // Finds out whether the message that has arrived is coded, or whether the next to go should be.
  __device__ __forceinline__ Payload payload_of(const Signal& signal, const Port& port,
                                                Protocol parts_protocol, uint32_t bytes) const {
    const Peer& peer = peers_[signal.peer];
    const LinkProfile profile = memory_.profiles[signal.peer];
    Payload payload{{bytes, 0}, peer.rank, false, profile.crosses_network};
    if (parts_protocol != Protocol::kSimple) return payload;
    if (signal.kind != Signal::kCredit) {
      payload.is_coded = job_->coding.is_wanted(profile, port.partial, bytes, signal.part_bytes);
    } else if (profile.may_code && job_->coding.applies_to(bytes)) {
      const uint64_t* size = payload_size_in(launch_, lane_, signal.message, peer.memory.inbox);
      payload.size.coded = bits_as<PayloadSize>(load_relaxed(size)).coded;
      payload.is_coded = payload.size.coded != 0;
    }
    return payload;
  }

  // For a peer on another host: redirects the port to the proxy's staging memory and, for a send,
  // tells the proxy the payload's size. Returns false if waiting for the connection was given up.
  __device__ __forceinline__ bool open_proxied(const Signal& signal, Port& port, uint32_t bytes) {
    const Peer& peer = peers_[signal.peer];
    std::byte*& slots = memory_.links[signal.peer].proxy_slots[signal.kind == Signal::kCredit];
    if (slots == nullptr) slots = await_proxy_slots(launch_, job_->signature, lane_, peer);
    port.data = slots + (port.data - peer.memory.inbox);
    if (!kCodes && signal.kind != Signal::kCredit) announce(signal, {bytes, 0});
    return slots != nullptr;
  }

  __device__ __forceinline__ void announce(const Signal& signal, PayloadSize size) const {
    std::byte* outbox = peers_[signal.peer].memory.outbox;
    store_relaxed(payload_size_in(launch_, lane_, signal.message, outbox), bits_as<uint64_t>(size));
  }

  // Waits for a source's header, or for a destination to have `least_credit`. One loop serves both
  // cases, so that the threads of a warp poll together instead of diverging. Returns false after a
  // fault, which includes a header with another signature.
  __device__ __forceinline__ bool await_link(const Signal& signal, uint64_t least_credit) {
    const bool is_source = signal.kind == Signal::kCredit;
    std::byte* inbox = peers_[signal.peer].memory.inbox;
    const uint32_t& rank = peers_[signal.peer].rank;
    const std::byte* header = inbox + launch_.links.header(lane_, signal.message);
    const uint32_t flag = flag_of(launch_, signal.message);
    uint64_t& credit = memory_.links[signal.peer].credit;
    const Signature ours = job_->signature.for_part(signal.part_bytes);
    Signature theirs = ours;

    if (!is_source && credit >= least_credit) return true;
    const bool arrived = wait_for(launch_, ours, rank, [&] {
      if (is_source) return try_read_header<Protocol::kSimple>(header, flag, theirs);
      credit = load_credit(credit_in(launch_, lane_, inbox));
      return credit >= least_credit;
    });
    if (!arrived || theirs == ours) return arrived;
    give_up(launch_, ErrorKind::kMismatch, rank, ours, theirs);
    return false;
  }

  __device__ __forceinline__ void send(const Signal& signal) {
    if (signal.kind == Signal::kNothing) return;
    const PeerMemory& peer = peers_[signal.peer].memory;
    if (signal.kind == Signal::kCredit) return return_slot(launch_, lane_, peer, signal.message);
    if (signal.kind == Signal::kFenceAndHeader) {
      if constexpr (kCodes) {
        if (peers_[signal.peer].link.may_code)
          announce(signal, memory_.coding.payloads[thread_].size);
      }
      release_fence();
      sit_out_link_delay();
    }
    write_header(peer.outbox + launch_.links.header(lane_, signal.message),
                 job_->signature.for_part(signal.part_bytes), flag_of(launch_, signal.message));
  }

  __device__ __forceinline__ bool is_slow_path(const Step& step) const {
    const uint32_t end = step.first_operand + step.sources + step.destinations;
    for (uint32_t at = step.first_operand; at < end; at = (at / kWarpSize + 1) * kWarpSize) {
      const uint32_t count = min(end - at, kWarpSize);
      if (memory_.needs_slow_path[at / kWarpSize] >> (at % kWarpSize) << (kWarpSize - count))
        return true;
    }
    return false;
  }

  // Deals the packs from `begin` to `end` out to the warps. `tiles` counts those dealt so far in
  // the stage, so that short steps land on different warps and overlap their latencies.
  template <int kUnroll, class Body>
  __device__ __forceinline__ void distribute_tiles(uint32_t begin, uint32_t end, uint32_t& tiles,
                                                   const Body& body) const {
    constexpr uint32_t kTilePacks = kUnroll * kWarpSize;
    const uint32_t warps = blockDim.x / kWarpSize;  // A power of two.
    const uint32_t tile = (thread_ / kWarpSize - tiles) & (warps - 1);
#pragma unroll 1
    for (uint32_t first = begin + tile * kTilePacks + thread_ % kWarpSize; first < end;
         first += warps * kTilePacks) {
      body(first);
    }
    tiles += ceil_div(end - begin, kTilePacks);
  }

  // If `is_coded`, the step's ports are those that CodedStep::decode_sources() has prepared.
  __device__ __forceinline__ void move(const Step& step, StepSlice slice, uint32_t& tiles,
                                       bool& failed, bool is_coded = false) const {
    const Port* ports = memory_.ports + step.first_operand;
    if constexpr (kCodes) ports = is_coded ? memory_.coding.ports : ports;
    const uint32_t destinations = is_coded ? 1 : step.destinations;
    const Task task{launch_,      job_->signature, ports, step.sources,
                    destinations, slice.bytes,     failed};
    // A reduction has one protocol for all its parts, which is Simple if it may code.
    if constexpr (!kCodes || std::is_void_v<Format>) {
      if (slice.protocol == Protocol::kLl) return move_flagged<LlCell>(task, step, tiles);
      if (slice.protocol == Protocol::kLl128) return move_flagged<Ll128Cell>(task, step, tiles);
    }

    const uint32_t packs = ceil_div(slice.bytes, kPackBytes);
    const uint32_t aligned = is_slow_path(step) ? 0 : slice.bytes / kPackBytes;

    if constexpr (!std::is_void_v<Format>) {
      if (step.folds) {
        constexpr int kUnroll = 4 / kWidening;
        distribute_tiles<kUnroll>(0, aligned, tiles, [&](uint32_t at) {
          fold_tile<Format, AlignedAccess, kUnroll>(task, at, aligned);
        });
        return distribute_tiles<1>(aligned, packs, tiles, [&](uint32_t at) {
          fold_any_pack<Format, RaggedAccess>(task, at);
        });
      }
    }
    distribute_tiles<8>(0, aligned, tiles,
                        [&](uint32_t at) { copy_tile<AlignedAccess, 8>(task, at, aligned); });
    distribute_tiles<2>(aligned, packs, tiles,
                        [&](uint32_t at) { copy_tile<RaggedAccess, 2>(task, at, packs); });
  }

  template <class Cell>
  __device__ __forceinline__ void move_flagged(const Task& task, const Step& step,
                                               uint32_t& tiles) const {
    using Access = FlaggedAccess<Cell>;
    const uint32_t end = flagged_tiles(Cell::kProtocol, task.bytes, launch_.ranks) * kWarpSize;
    if constexpr (!std::is_void_v<Format>) {
      if constexpr (Cell::kProtocol == Protocol::kLl && kWidening > 1) {
        if (step.folds && is_slow_path(step)) {
          return distribute_tiles<1>(0, end, tiles,
                                     [&](uint32_t at) { fold_any_pack<Format, Access>(task, at); });
        }
      }
      if (step.folds) {
        return distribute_tiles<1>(
            0, end, tiles, [&](uint32_t at) { fold_tile<Format, Access, 1>(task, at, end); });
      }
    }
    distribute_tiles<2>(0, end, tiles, [&](uint32_t at) { copy_tile<Access, 2>(task, at, end); });
  }

  const LaunchHeader& launch_;
  const Peer* peers_;
  Memory& memory_;
  uint32_t thread_;
  const JobHeader* job_ = nullptr;
  uint32_t lane_ = 0;
};

}  // namespace mycoll::device
