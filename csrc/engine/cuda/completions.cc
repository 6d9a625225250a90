#include "engine/cuda/completions.h"

#include <utility>

#include "base/error.h"

namespace mycoll {

void CudaCompletions::add(StreamHandle stream, std::unique_ptr<StreamEvent> start,
                          std::unique_ptr<StreamEvent> end, Completion completion) {
  const std::scoped_lock lock(adding_);
  if (final_outcome_) return completion(*final_outcome_, Duration::zero());
  added_.push_back({stream, std::move(start), std::move(end), std::move(completion)});
}

void CudaCompletions::admit_added() {
  const std::scoped_lock lock(adding_);
  for (Pending& call : added_) by_stream_[call.stream].push_back(std::move(call));
  added_.clear();
}

void CudaCompletions::poll(const std::function<bool()>& are_results_void) try {
  const std::scoped_lock lock(polling_);
  admit_added();
  for (auto& [stream, calls] : by_stream_) {
    for (; !calls.empty() && calls.front().end->is_reached(); calls.pop_front()) {
      const Pending& call = calls.front();
      call.completion(!are_results_void(),
                      call.start ? call.end->time_since(*call.start) : Duration::zero());
    }
  }
  std::erase_if(by_stream_, [](const auto& entry) { return entry.second.empty(); });
} catch (const Error&) {
  close(false);
  throw;
}

void CudaCompletions::close(bool have_succeeded) {
  {
    const std::scoped_lock lock(adding_);
    final_outcome_ = final_outcome_.value_or(have_succeeded);
  }
  const std::scoped_lock lock(polling_);
  admit_added();
  for (const auto& [stream, calls] : by_stream_) {
    for (const Pending& call : calls) call.completion(have_succeeded, Duration::zero());
  }
  by_stream_.clear();
}

}  // namespace mycoll
