#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/clock.h"

namespace mycoll {

// A cudaStream_t, for code that does not include CUDA's headers.
using StreamHandle = void*;

// A point in a CUDA stream. Any thread may use it, also while another is capturing a graph.
class StreamEvent {
 public:
  virtual ~StreamEvent() = default;

  // Whether the stream has passed this point. Throws an Error if the device has failed.
  [[nodiscard]] virtual bool is_reached() const = 0;
  // The GPU's time from `earlier` to this point. Both must be timed, and have been reached.
  [[nodiscard]] virtual Duration time_since(const StreamEvent& earlier) const = 0;
};

// Records an event at the present end of `stream`. Null while the stream is being captured.
std::unique_ptr<StreamEvent> record_event(int device, StreamHandle stream, bool is_timed);

// Tells when a group's CUDA calls have ended. It polls events, because a host function in a stream
// would hold up the kernels behind it. Thread-safe.
class CudaCompletions {
 public:
  // Runs within poll(), and must not block or throw. `took` is zero unless the calls were timed.
  using Completion = std::function<void(bool has_succeeded, Duration took)>;

  // `start` is null if the calls are not timed.
  void add(StreamHandle stream, std::unique_ptr<StreamEvent> start,
           std::unique_ptr<StreamEvent> end, Completion completion);
  // Runs the completions of the calls that have ended. A failed kernel ends like any other, so
  // `are_results_void` is asked afterwards whether that may have happened. If the device has
  // failed, calls close() and throws its Error.
  void poll(const std::function<bool()>& are_results_void);
  // Ends all calls that are left, and those that are added later, with this outcome.
  void close(bool have_succeeded);

 private:
  struct Pending {
    StreamHandle stream;
    std::unique_ptr<StreamEvent> start;
    std::unique_ptr<StreamEvent> end;
    Completion completion;
  };

  void admit_added();

  // Guards the two members below. Separate from `polling_`, so that a launch never waits for a long
  // poll.
  std::mutex adding_;
  std::vector<Pending> added_;
  std::optional<bool> final_outcome_;
  std::mutex polling_;
  // The calls of one stream end in order, so only its oldest has to be polled.
  std::map<StreamHandle, std::deque<Pending>> by_stream_;
};

}  // namespace mycoll
