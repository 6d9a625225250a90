#include "base/signature.h"

#include "base/error.h"

namespace mycoll {
namespace {

constexpr int kCollectiveShift = 32;
constexpr int kDtypeShift = 36;
constexpr int kOpShift = 42;
constexpr int kRootShift = 46;
// Always set, so that zeroed memory is never taken for a call.
constexpr int kValidShift = 63;

int field(uint64_t word, int from, int to) {
  return static_cast<int>((word >> from) & ((uint64_t{1} << (to - from)) - 1));
}

}  // namespace

uint64_t CallIdentity::pack() const {
  return number | static_cast<uint64_t>(collective) << kCollectiveShift |
         static_cast<uint64_t>(dtype) << kDtypeShift | static_cast<uint64_t>(op) << kOpShift |
         static_cast<uint64_t>(root) << kRootShift | uint64_t{1} << kValidShift;
}

std::optional<CallIdentity> CallIdentity::unpack(uint64_t word) {
  const int collective = field(word, kCollectiveShift, kDtypeShift);
  const int dtype = field(word, kDtypeShift, kOpShift);
  const int op = field(word, kOpShift, kRootShift);
  if (word >> kValidShift == 0 || collective >= kCollectiveCount || dtype >= kDtypeCount ||
      op >= kReduceOpCount) {
    return std::nullopt;
  }
  return CallIdentity{static_cast<uint32_t>(word), static_cast<Collective>(collective),
                      static_cast<Dtype>(dtype), static_cast<ReduceOp>(op),
                      field(word, kRootShift, kValidShift)};
}

std::string describe(const Signature& signature) {
  const std::optional<CallIdentity> call = CallIdentity::unpack(signature.identity);
  if (!call) return "a call that cannot be read";

  const bool is_message = is_point_to_point(call->collective);
  const auto tag = static_cast<int32_t>(call->number);
  if (is_message && tag == kBarrierTag) return "a barrier";
  if (is_message && tag == kMonitoredBarrierTag) return "a monitored barrier";

  std::string text = is_message ? concat("a message with tag ", tag)
                                : concat("call ", call->number, ", ", name_of(call->collective));
  if (call->collective == Collective::kBarrier) return text;
  if (call->op != ReduceOp::kNone) text += concat('(', name_of(call->op), ')');
  text += " of ";
  if (signature.bytes != Signature::kSizedByPart) {
    text += concat(signature.bytes / size_of(call->dtype), ' ');
  }
  text += name_of(call->dtype);
  if (has_root(call->collective)) text += concat(" with root ", call->root);
  return text;
}

}  // namespace mycoll
