#include "engine/fusion.h"

#include <algorithm>

#include "engine/launch_builder.h"

namespace mycoll {
namespace {

bool writes_what_other_uses(const Call& writer, const Call& other) {
  return std::ranges::any_of(writer.outputs, [&](const Span& written) {
    const auto is_hit = [&](const Span& used) { return overlap(written, used); };
    return std::ranges::any_of(other.inputs, is_hit) || std::ranges::any_of(other.outputs, is_hit);
  });
}

// A staging copy hides the memory that its call really uses.
bool are_independent(const Call& a, const Call& b) {
  return !a.copy_in && !a.copy_out && !b.copy_in && !b.copy_out && !writes_what_other_uses(a, b) &&
         !writes_what_other_uses(b, a);
}

}  // namespace

void spread_over_lanes(std::span<const Call> calls, std::span<Job> jobs) {
  uint64_t next = 0;
  for (size_t i = 0; i < jobs.size(); ++i) {
    Job& job = jobs[i];
    // No rank knows all the sizes of an all_to_all.
    const uint64_t needed = calls[i].collective == Collective::kAllToAll ? job.lanes : job.slices;
    if (next + needed > job.lanes) next = 0;
    job.first_lane = static_cast<uint32_t>(next);
    next += needed;
  }
}

size_t fusable_count(std::span<const Call> calls, std::span<const Job> jobs, size_t room) {
  size_t used = program_bytes_of(jobs[0]);
  size_t count = 1;
  for (; count < jobs.size(); ++count) {
    const Job& job = jobs[count];
    used += program_bytes_of(job);
    const auto suits = [&](const Call& earlier) { return are_independent(earlier, calls[count]); };
    if (job.first_lane == 0 || used > room || job.dtype != jobs[0].dtype ||
        job.reduction != jobs[0].reduction || !std::ranges::all_of(calls.first(count), suits)) {
      break;
    }
  }
  return count;
}

}  // namespace mycoll
