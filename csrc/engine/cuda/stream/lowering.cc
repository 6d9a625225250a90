#include "engine/cuda/stream/lowering.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace mycoll {
namespace {

static_assert(StreamPage::kMostRanks >= kMaxLaunchPeers);

// A 32-bit hash of a signature, never zero. Two signatures that differ only in size, by less than
// kPrime, always get different ones.
uint32_t digest_of(const Signature& signature) {
  constexpr uint64_t kPrime = 0xfffffffb;
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  return 1 + (signature.identity * kOdd % kPrime + signature.bytes % kPrime) % kPrime;
}

WordOperation await(Semaphore& semaphore, uint32_t least = 1) {
  return {WordOperation::kAwaitAtLeast, &semaphore, least};
}
WordOperation set(Semaphore& semaphore, uint32_t value) {
  return {WordOperation::kWrite32, &semaphore.value, value};
}
WordOperation set(uint64_t& word, uint64_t value) {
  return {WordOperation::kWrite64, &word, value};
}

// Collects the data movement of one stage in one pass, as copies and at most one job for a kernel.
class Moves {
 public:
  explicit Moves(const StreamLowering::Options& options) : options_(options) {}

  // Adds a step. `operands` and their `addresses` list its sources, then its destinations.
  void add(const Step& step, std::span<const Operand> operands,
           std::span<std::byte* const> addresses, uint32_t bytes) {
    if (bytes == 0) return;
    if (!step.folds && options_.uses_copy_engines) {
      for (std::byte* target : addresses.subspan(1)) {
        if (target != addresses[0]) copies_.push_back({target, addresses[0], bytes});
      }
      return;
    }
    constexpr uint32_t kLeastSlice = 4 << 10;
    const uint32_t slice =
        round_up(std::max(ceil_div(bytes, options_.lanes), kLeastSlice), kSlotGranule);
    Operands local;
    for (size_t i = 0; i < addresses.size(); ++i) {
      // The kernel sees a slot as a part of the output, because PREMUL_SUM would scale a part of
      // the input.
      const OperandKind kind =
          operands[i].kind == OperandKind::kInput ? OperandKind::kInput : OperandKind::kOutput;
      local.push_back({kind, operands[i].partial, static_cast<uint16_t>(parts_.size()), 0});
      parts_.push_back({addresses[i], bytes, slice, Protocol::kSimple});
    }
    const Operands destinations(local.begin() + step.sources, local.end());
    local.resize(step.sources);
    step.folds ? plan_.fold(local, destinations) : plan_.copy(local[0], destinations);
  }

  void send_to(StreamSink& sink, const Job& whole) {
    if (!copies_.empty()) sink.copy(copies_);
    if (parts_.empty()) return;
    const Plan plan = plan_.finish();
    Job job;
    job.plans = {&plan, 1};
    job.signature = whole.signature;
    job.dtype = whole.dtype;
    job.reduction = whole.reduction;
    job.parts = std::move(parts_);
    job.lanes = options_.lanes;
    for (const Part& part : job.parts) job.slices = std::max(job.slices, part.slice_count());
    sink.compute(job);
  }

 private:
  const StreamLowering::Options& options_;
  std::vector<Copy> copies_;
  std::vector<Part> parts_;
  PlanBuilder plan_;
};

}  // namespace

StreamLowering::StreamLowering(int rank, std::vector<StreamPeer> peers, const Options& options)
    : rank_(rank),
      peers_(std::move(peers)),
      options_(options),
      own_(peers_[rank].page),
      incoming_(peers_.size()),
      outgoing_(peers_.size()) {}

void StreamLowering::lower(const Job& job, StreamSink& sink) {
  for (std::vector<Direction>* all : {&incoming_, &outgoing_}) {
    for (Direction& direction : *all) direction.has_carried_signature = false;
  }
  pending_ = {set(own_->identity, job.signature.identity)};
  for (uint64_t pass = 0; pass < job.slices; ++pass) {
    for (size_t stage = 0; stage < job.plan().stage_count(); ++stage)
      lower_stage(job, stage, pass, sink);
  }
  pending_.push_back(await(own_->gate));
  mark(StreamMark::kIdle);
  flush(sink);
}

void StreamLowering::lower_stage(const Job& job, size_t stage, uint64_t pass, StreamSink& sink) {
  const std::span<const Operand> all = job.plan().operands_of(stage);
  Moves moves(options_);
  std::vector<std::byte*> addresses;
  for (const Step& step : job.plan().steps_of(stage)) {
    const Part& part = job.part_of(all[step.extent]);
    if (!part.has_slice(pass)) continue;
    const Signature signature = job.signature.for_part(part.bytes);
    const std::span<const Operand> operands =
        all.subspan(step.first_operand, step.sources + step.destinations);
    addresses.clear();
    for (const Operand& operand : operands) {
      if (operand.kind != OperandKind::kPeer) {
        addresses.push_back(job.part_of(operand).slice(pass).data);
      } else if (addresses.size() < step.sources) {
        addresses.push_back(open_source(operand.index, signature));
      } else {
        addresses.push_back(open_destination(operand.index, signature));
      }
    }
    moves.add(step, operands, addresses, part.slice(pass).bytes);
  }
  // The mark is written before the resets. In the other order, the watchdog could take a semaphore
  // that has been reset for one that was never set.
  mark(StreamMark::kMoving);
  pending_.insert(pending_.end(), resets_.begin(), resets_.end());
  resets_.clear();
  flush(sink);
  moves.send_to(sink, job);
  std::swap(pending_, signals_);
}

std::byte* StreamLowering::open_source(int peer, const Signature& signature) {
  const uint32_t number = incoming_[peer].messages++ % kSlotDepth;
  StreamSlot& slot = own_->slots[peer][number];
  if (std::exchange(incoming_[peer].has_carried_signature, true)) {
    mark(StreamMark::kAwaitsMessage, peer, number, signature.bytes);
    pending_.push_back(await(slot.filled));
  } else {
    mark(StreamMark::kAwaitsFirstMessage, peer, number, signature.bytes);
    pending_.push_back(await(slot.filled, digest_of(signature)));
    pending_.push_back(await(slot.negated, -digest_of(signature)));
  }
  resets_.push_back(set(slot.filled, 0));
  signals_.push_back(set(peers_[peer].page->slots[rank_][number].credit, 1));
  return peers_[peer].memory.inbox + kSlotGranule + size_t{number} * options_.slot_bytes;
}

std::byte* StreamLowering::open_destination(int peer, const Signature& signature) {
  const uint32_t number = outgoing_[peer].messages++ % kSlotDepth;
  mark(StreamMark::kAwaitsCredit, peer, number, signature.bytes);
  pending_.push_back(await(own_->slots[peer][number].credit));
  resets_.push_back(set(own_->slots[peer][number].credit, 0));
  StreamSlot& theirs = peers_[peer].page->slots[rank_][number];
  if (std::exchange(outgoing_[peer].has_carried_signature, true)) {
    signals_.push_back(set(theirs.filled, 1));
  } else {
    signals_.insert(signals_.end(), {set(theirs.signature.identity, signature.identity),
                                     set(theirs.signature.bytes, signature.bytes),
                                     set(theirs.negated, -digest_of(signature)),
                                     set(theirs.filled, digest_of(signature))});
  }
  return peers_[peer].memory.outbox + kSlotGranule + size_t{number} * options_.slot_bytes;
}

void StreamLowering::mark(StreamMark::Kind kind, int peer, uint32_t slot, uint64_t bytes) {
  const StreamMark mark{kind, slot, static_cast<uint64_t>(peer), bytes};
  pending_.push_back(set(own_->mark, std::bit_cast<uint64_t>(mark)));
}

void StreamLowering::flush(StreamSink& sink) {
  sink.run(pending_);
  pending_.clear();
}

}  // namespace mycoll
