// The work around a step of the interpreter that has coded operands.
//
// Coded sources are decoded first. The result is then built in one place, an output or else scratch
// memory, and is coded or copied from there to each other destination. The folds themselves thus
// see only plain values.
#pragma once

#include "kernels/cuda/codec.cuh"
#include "kernels/cuda/fold.cuh"

namespace mycoll::device {

// How an operand's slice travels.
struct Payload {
  PayloadSize size;
  uint32_t peer;
  bool is_coded;  // For a destination, whether coding is to be tried; `size` then has the outcome.
  bool crosses_network;
};

// A worker's state for coding, in shared memory.
struct CodingMemory {
  Payload payloads[kMaxStageOperands];
  Port ports[kMaxLaunchPeers + 2];  // The plain values of a step's sources, and then its result.
  codec::Usage usage;
};

// All threads of the worker must make each call together. `Tensor` is a codec::LossyFormat.
template <class Tensor>
class CodedStep {
 public:
  // `ports` are those of the stage, and `bytes` is the slice's size in the tensor's own type.
  __device__ __forceinline__ CodedStep(const LaunchHeader& launch, const JobHeader& job,
                                       uint32_t lane, const Step& step, uint32_t bytes,
                                       const Port* ports, CodingMemory& memory)
      : launch_(launch),
        job_(job),
        memory_(memory),
        ports_(ports + step.first_operand),
        payloads_(memory.payloads + step.first_operand),
        step_(step),
        lane_(lane),
        bytes_(bytes) {}

  // If not, the step runs on its own ports, without the functions below.
  [[nodiscard]] __device__ __forceinline__ bool is_needed() const {
    if (bytes_ == 0) return false;
    bool is_any_coded = false;
    for (uint32_t at = 0; at < end(); ++at) is_any_coded |= payloads_[at].is_coded;
    return is_any_coded || quantises_result();
  }

  // Decodes the sources and fills CodingMemory::ports, on which the caller must then fold if the
  // step is a fold. Returns false after a fault.
  __device__ __noinline__ bool decode_sources() const {
    Port result = step_.folds || payloads_[0].is_coded ? place_for_result() : ports_[0];
    uint32_t scratch_slots = 1;
    for (uint32_t source = 0; source < step_.sources; ++source) {
      Port port = ports_[source];
      if (const Payload& payload = payloads_[source]; payload.is_coded) {
        port.data = step_.folds ? scratch(scratch_slots++) : result.data;
        if (payload.size.coded > launch_.links.slot_bytes ||
            !decode<Tensor>(format_for(source), ports_[source].data, payload.size, port.data)) {
          give_up(launch_, ErrorKind::kMalformed, payload.peer, job_.signature, {});
          return false;
        }
      }
      if (threadIdx.x == 0) memory_.ports[source] = port;
    }
    if (threadIdx.x == 0) memory_.ports[step_.sources] = result;
    sync_worker();
    return true;
  }

  // Passes the result on to every destination that does not have it yet.
  __device__ __noinline__ void deliver() const {
    sync_worker();
    const Port result = memory_.ports[step_.sources];
    if constexpr (codec::kMayLose<Tensor>) {
      if (quantises_result()) quantise_in_place<Tensor>(format_for_result(), result.data, bytes_);
    }
    if constexpr (codec::kIsWidened<Tensor>) {
      if (result.partial && quantises(job_.coding.mode)) zero_padding(result.data);
    }
    for (uint32_t target = step_.sources; target < end(); ++target) {
      if (ports_[target].data == result.data || try_encode(result, target)) continue;
      copy(result, ports_[target]);
    }
    sync_worker();
  }

 private:
  [[nodiscard]] __device__ __forceinline__ uint32_t end() const {
    return step_.sources + step_.destinations;
  }
  [[nodiscard]] __device__ __forceinline__ bool quantises_result() const {
    return job_.coding.quantises_results && step_.folds && !ports_[step_.sources].partial;
  }
  [[nodiscard]] __device__ __forceinline__ std::byte* scratch(uint32_t slot) const {
    return launch_.scratch +
           size_t{lane_ * launch_.scratch_slots + slot} * launch_.links.slot_bytes;
  }

  // A copy from a peer always has an output, so sends and receives need no scratch memory.
  [[nodiscard]] __device__ __forceinline__ Port place_for_result() const {
    for (uint32_t target = step_.sources; target < end(); ++target) {
      if (ports_[target].kind != PortKind::kSlot) return ports_[target];
    }
    Port port = ports_[step_.sources];
    port.data = scratch(0);
    return port;
  }

  // A slot's flag counts its link's messages, so even a replayed graph gets new random numbers.
  [[nodiscard]] __device__ __forceinline__ uint32_t salt_of(const Port& slot) const {
    return scramble(scramble(slot.flag) + (lane_ << 16 | slot.peer));
  }
  [[nodiscard]] __device__ __forceinline__ SliceFormat format_for(uint32_t operand) const {
    return job_.coding.format_for(payloads_[operand].crosses_network, ports_[operand].partial,
                                  salt_of(ports_[operand]));
  }
  // Of a finished sum's first two sources, at least one is a slot.
  [[nodiscard]] __device__ __forceinline__ SliceFormat format_for_result() const {
    return job_.coding.format_for(true, false,
                                  ~salt_of(ports_[ports_[0].kind == PortKind::kSlot ? 0 : 1]));
  }

  // Clears the partials beyond the slice's end, which hold stale values that would spoil the scales
  // of their rows. See fold_any_pack() for their layout.
  __device__ __forceinline__ void zero_padding(std::byte* partials) const {
    using Sum = Accumulator<Tensor, 1>;
    constexpr uint32_t kNarrowBytes = sizeof(typename Tensor::Narrow);
    constexpr uint32_t kPerWidePack = kPackBytes / sizeof(float);
    for (uint32_t at = bytes_ + threadIdx.x * kNarrowBytes; at < round_up(bytes_, kSlotGranule);
         at += blockDim.x * kNarrowBytes) {
      const uint32_t element = at % kPackBytes / kNarrowBytes;
      std::byte* pack = partials + kPackBytes * wide_pack_index<Sum::kWidening>(
                                                    at / kPackBytes, element / kPerWidePack);
      reinterpret_cast<float*>(pack)[element % kPerWidePack] = 0;
    }
    sync_worker();
  }

  __device__ __forceinline__ bool try_encode(const Port& result, uint32_t target) const {
    Payload& payload = payloads_[target];
    if (!payload.is_coded) return false;
    const uint32_t coded_bytes = encode<Tensor>(format_for(target), result.data, payload.size.plain,
                                                ports_[target].data, memory_.usage);
    if (threadIdx.x == 0) payload.size.coded = coded_bytes;
    return coded_bytes != 0;
  }

  __device__ __forceinline__ void copy(const Port& from, const Port& to) const {
    constexpr int kUnroll = 4;
    const Port ports[] = {from, to};
    // Partials go only to slots, all of which have the size of the step's first.
    const uint32_t bytes = to.partial ? payloads_[step_.sources].size.plain : bytes_;
    bool unused = false;
    const Task task{launch_, job_.signature, ports, 1, 1, bytes, unused};
    const uint32_t packs = ceil_div(bytes, kPackBytes);
#pragma unroll 1
    for (uint32_t first = threadIdx.x / kWarpSize * kUnroll * kWarpSize + threadIdx.x % kWarpSize;
         first < packs; first += blockDim.x * kUnroll) {
      copy_tile<RaggedAccess, kUnroll>(task, first, packs);
    }
  }

  const LaunchHeader& launch_;
  const JobHeader& job_;
  CodingMemory& memory_;
  const Port* ports_;
  Payload* payloads_;
  Step step_;
  uint32_t lane_;
  uint32_t bytes_;
};

}  // namespace mycoll::device
