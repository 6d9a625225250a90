#include "backend/work/trace.h"

#include <set>
#include <string>
#include <unordered_map>
#include <vector>

namespace mycoll::backend {
namespace {

// Several operations' names, or their algorithms, are joined by "+".
struct TraceLabel {
  std::string name;
  uint64_t bytes;
  std::string algorithm;  // Empty for sends and receives.
};

TraceLabel label_of(Communicator& communicator, const Operations& operations) {
  std::set<std::string_view> names;
  std::set<std::string_view> algorithms;
  uint64_t bytes = 0;
  for (const Operation& operation : operations) {
    const Call& call = operation.call();
    names.insert(name_of(call.collective));
    bytes += call.bytes();
    if (is_point_to_point(call.collective)) continue;
    algorithms.insert(name_of(communicator.algorithm_for(call, operation.cuda_device())));
  }
  return {"mycoll:" + c10::Join("+", names), bytes, c10::Join("+", algorithms)};
}

std::unique_ptr<Trace> trace_if_wanted(Communicator& communicator, const Operations& operations,
                                       bool is_async) {
  if (operations.empty() || !(at::hasCallbacks() || NvtxRange::has_listener())) return nullptr;
  return std::make_unique<Trace>(communicator, operations, is_async);
}

}  // namespace

std::unique_ptr<Trace> Trace::scoped(Communicator& communicator, const Operations& operations) {
  return trace_if_wanted(communicator, operations, false);
}

std::unique_ptr<Trace> Trace::async(Communicator& communicator, const Operations& operations) {
  return trace_if_wanted(communicator, operations, true);
}

Trace::Trace(Communicator& communicator, const Operations& operations, bool is_async) {
  const TraceLabel label = label_of(communicator, operations);
  range_.emplace(
      concat(label.name, " (", operations.size() > 1 ? concat(operations.size(), " calls, ") : "",
             label.bytes, " bytes", label.algorithm.empty() ? "" : ", ", label.algorithm, ')'),
      is_async);
  if (!record_.isActive()) return;
  if (is_async) {
    record_._setAsync();
    origin_ = c10::ThreadLocalDebugInfo::current();
  }
  std::vector<c10::IValue> inputs;
  for (const Operation& operation : operations) {
    if (!operation.held().empty()) inputs.emplace_back(operation.held().front());
  }
  const std::unordered_map<std::string, c10::IValue> details{
      {"bytes", static_cast<int64_t>(label.bytes)}, {"algorithm", label.algorithm}};
  record_.before(label.name, &inputs, &details);
}

void Trace::end() {
  range_.reset();
  const c10::DebugInfoGuard as_on_origin(origin_);
  record_.end();
}

}  // namespace mycoll::backend
