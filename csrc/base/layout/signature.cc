#include "base/layout/signature.h"

#include <utility>

#include "base/error.h"
#include "base/layout/step.h"

namespace mycoll {
namespace {

constexpr int kCollectiveShift = 32;
constexpr int kDtypeShift = 36;
constexpr int kOpShift = 42;
constexpr int kRootShift = 46;
constexpr int kSequenceShift = 61;
// Always set, so that zeroed memory is never taken for a call.
constexpr int kValidShift = 63;

static_assert(kMaxRanks <= CallIdentity::kNoPeer);
static_assert(CallIdentity::kNoPeer < 1 << (kSequenceShift - kRootShift));

int field(uint64_t word, int from, int to) {
  return static_cast<int>((word >> from) & ((uint64_t{1} << (to - from)) - 1));
}

// The calls that can be lossy have no root, so their mode takes its bits.
bool has_compression(Collective collective) { return reduces(collective) && !has_root(collective); }

std::string describe_data(const CallIdentity& call, uint64_t bytes) {
  if (bytes == Signature::kSizedByPart) return concat(" of ", name_of(call.dtype));
  return concat(" of ", bytes / size_of(call.dtype), ' ', name_of(call.dtype));
}

std::string describe_message(const CallIdentity& call, uint64_t bytes) {
  const auto tag = static_cast<int32_t>(call.number);
  if (tag == kMonitoredBarrierTag) return "a monitored barrier";
  std::string text = call.sequence == Sequence::kCuda ? "a CUDA message" : "a message";
  if (call.root != CallIdentity::kNoPeer) {
    text += concat(call.collective == Collective::kSend ? " to" : " from", " rank ", call.root);
  }
  if (call.sequence != Sequence::kCuda) text += concat(" with tag ", tag);
  return text + describe_data(call, bytes);
}

}  // namespace

uint64_t CallIdentity::pack() const {
  const int root_field = has_compression(collective) ? static_cast<int>(compression) : root;
  return number | static_cast<uint64_t>(collective) << kCollectiveShift |
         static_cast<uint64_t>(dtype) << kDtypeShift | static_cast<uint64_t>(op) << kOpShift |
         static_cast<uint64_t>(root_field) << kRootShift |
         static_cast<uint64_t>(sequence) << kSequenceShift | uint64_t{1} << kValidShift;
}

std::optional<CallIdentity> CallIdentity::unpack(uint64_t word) {
  const int collective = field(word, kCollectiveShift, kDtypeShift);
  const int dtype = field(word, kDtypeShift, kOpShift);
  const int op = field(word, kOpShift, kRootShift);
  if (word >> kValidShift == 0 || collective >= kCollectiveCount || dtype >= kDtypeCount ||
      op >= kReduceOpCount) {
    return std::nullopt;
  }
  CallIdentity call{static_cast<uint32_t>(word),
                    static_cast<Collective>(collective),
                    static_cast<Dtype>(dtype),
                    static_cast<ReduceOp>(op),
                    field(word, kRootShift, kSequenceShift),
                    static_cast<Sequence>(field(word, kSequenceShift, kValidShift))};
  if (has_compression(call.collective)) {
    if (call.root >= std::ssize(kCompressions)) return std::nullopt;
    call.compression = static_cast<Compression>(std::exchange(call.root, 0));
  }
  return call;
}

std::string describe_position(const Signature& signature) {
  const CallIdentity call = signature.call();
  if (!call.is_numbered()) return "";
  if (call.sequence == Sequence::kOutOfBand) return concat("barrier ", call.number);
  return concat(call.sequence == Sequence::kCuda ? "CUDA call " : "call ", call.number);
}

std::string describe_work(const Signature& signature) {
  const CallIdentity call = signature.call();
  if (!signature.has_call()) return "a call that cannot be read";
  if (call.is_message()) return describe_message(call, signature.bytes);
  if (call.sequence == Sequence::kSetUp) return "the group's set-up";

  std::string text(name_of(call.collective));
  if (call.collective == Collective::kBarrier) return text;
  if (call.op != ReduceOp::kNone) text += concat('(', name_of(call.op), ')');
  text += describe_data(call, signature.bytes);
  if (has_root(call.collective)) text += concat(" with root ", call.root);
  if (is_lossy(call.compression)) text += concat(" as ", name_of(call.compression));
  return text;
}

std::string describe(const Signature& signature) {
  const CallIdentity call = signature.call();
  if (!call.is_numbered()) return describe_work(signature);
  if (call.sequence == Sequence::kOutOfBand) return describe_position(signature);
  return concat(describe_position(signature), ", ", describe_work(signature));
}

}  // namespace mycoll
