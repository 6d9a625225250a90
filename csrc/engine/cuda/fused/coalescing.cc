#include "engine/cuda/fused/coalescing.h"

#include <algorithm>

#include "engine/cuda/launch_builder.h"

namespace mycoll {
namespace {

bool writes_what_other_uses(const Call& writer, const Call& other) {
  return std::ranges::any_of(writer.outputs, [&](const Span& written) {
    const auto is_hit = [&](const Span& used) { return overlap(written, used); };
    return std::ranges::any_of(other.inputs, is_hit) || std::ranges::any_of(other.outputs, is_hit);
  });
}

// Whether two calls may run at once. A call with a staging copy never may, because its spans show
// the staging buffers and not the tensors that it really uses.
bool are_independent(const Call& a, const Call& b) {
  return !a.copy_in && !a.copy_out && !b.copy_in && !b.copy_out && !writes_what_other_uses(a, b) &&
         !writes_what_other_uses(b, a);
}

// How many lanes a call uses, which all ranks must agree on. An all_to_all counts as using every
// lane, because no rank knows all of its sizes.
uint64_t lanes_taken(const Call& call, const Job& job) {
  return call.collective == Collective::kAllToAll ? job.lanes
                                                  : std::min<uint64_t>(job.slices, job.lanes);
}

}  // namespace

void LaneCursor::assign(const Call& call, Job& job) {
  job.first_lane = next_;
  next_ = (next_ + lanes_taken(call, job)) % job.lanes;
}

size_t coalescible_count(std::span<const Call> calls, std::span<const Job> jobs, size_t room) {
  size_t bytes = program_bytes_of(jobs[0]);
  uint64_t lanes = lanes_taken(calls[0], jobs[0]);
  size_t count = 1;
  for (; count < jobs.size(); ++count) {
    const Job& job = jobs[count];
    bytes += program_bytes_of(job);
    lanes += lanes_taken(calls[count], job);
    const auto suits = [&](const Call& earlier) { return are_independent(earlier, calls[count]); };
    if (lanes > job.lanes || bytes > room || job.dtype != jobs[0].dtype ||
        job.may_code != jobs[0].may_code || job.reduction != jobs[0].reduction ||
        job.timeout != jobs[0].timeout || !std::ranges::all_of(calls.first(count), suits)) {
      break;
    }
  }
  return count;
}

}  // namespace mycoll
