// What a thread holds back between ncclGroupStart and ncclGroupEnd.
#pragma once

#include <functional>
#include <memory>

#include "nccl/comm.h"

namespace mycoll::nccl {

struct StreamCall {
  Call call;
  StreamHandle stream;
};

// Launches the call, or in a group, holds it back. A call of no bytes is only checked.
void submit(const std::shared_ptr<Comm>& comm, StreamCall call);
// The stream on which a call that is submitted for `given` will be launched.
StreamHandle stream_for(const std::shared_ptr<Comm>& comm, StreamHandle given);

// Waits for the task of `comm`, or in a group, has the group's end do that. Returns kInProgress
// instead of waiting if `comm` is non-blocking. If the task fails, `on_failure` runs.
Result complete_task(const std::shared_ptr<Comm>& comm, std::function<void()> on_failure = [] {});

// Makes an open group fail with `result`, unless that is no error. Returns `result`.
Result noting_in_group(Result result) noexcept;

}  // namespace mycoll::nccl
