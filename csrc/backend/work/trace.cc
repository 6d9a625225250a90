#include "backend/work/trace.h"

#include <set>
#include <string>
#include <vector>

namespace mycoll::backend {
namespace {

std::string title_of(Communicator& communicator, const Operations& operations) {
  std::set<std::string_view> names;
  std::set<std::string_view> algorithms;
  uint64_t bytes = 0;
  for (const Operation& operation : operations) {
    const Call& call = operation.call();
    names.insert(name_of(call.collective));
    bytes += call.bytes();
    if (is_point_to_point(call.collective)) continue;
    const at::Device device = operation.device();
    algorithms.insert(name_of(communicator.algorithm_for(
        call, device.is_cuda() ? std::optional<int>(device.index()) : std::nullopt)));
  }
  return concat("mycoll:", c10::Join("+", names), " (",
                operations.size() > 1 ? concat(operations.size(), " calls, ") : "", bytes, " bytes",
                algorithms.empty() ? "" : ", ", c10::Join("+", algorithms), ')');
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
  const std::string title = title_of(communicator, operations);
  range_.emplace(title, is_async);
  if (!record_.isActive()) return;
  if (is_async) {
    record_._setAsync();
    origin_ = c10::ThreadLocalDebugInfo::current();
  }
  std::vector<c10::IValue> inputs;
  for (const Operation& operation : operations) {
    if (!operation.held().empty()) inputs.emplace_back(operation.held().front());
  }
  record_.before(title, &inputs);
}

void Trace::end() {
  range_.reset();
  const c10::DebugInfoGuard as_on_origin(origin_);
  record_.end();
}

}  // namespace mycoll::backend
