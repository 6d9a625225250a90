#include "nccl/group.h"

#include <algorithm>
#include <utility>

#include "engine/cuda/runtime.h"
#include "nccl/errors.h"

namespace mycoll::nccl {
namespace {

// A group's calls on one communicator.
struct Batch {
  std::shared_ptr<Comm> comm;
  std::vector<Call> collectives;
  std::vector<Call> messages;
  std::vector<StreamHandle> streams;  // Without duplicates, in the order of first use.
};

struct Task {
  std::shared_ptr<Comm> comm;
  std::function<void()> on_failure;
};

struct Group {
  int depth = 0;
  Result result = Result::kSuccess;
  std::vector<Batch> batches;
  std::vector<Task> tasks;
};

Group& open_group() {
  thread_local Group group;
  return group;
}

void launch(Comm& comm, std::span<const Call> calls, StreamHandle stream) {
  Communicator& engine = comm.open_engine();
  // The caller's own stream waits for a message from the start.
  engine.mark_awaited(engine.launch(calls, comm.device(), stream));
}

// A batch goes on its first stream, which waits for the others, and which they wait for in turn.
// Batches take turns, since the ranks of one thread wait for each other, and a launch blocks once
// its GPU's queue is full.
void launch(std::span<const Batch> batches) {
  const size_t turn = batches.size() > 1 ? 64 : SIZE_MAX;
  size_t most = 0;
  for (const Batch& batch : batches) {
    most = std::max(most, batch.collectives.size());
    for (StreamHandle other : std::span(batch.streams).subspan(1)) {
      enqueue_wait(batch.comm->device(), batch.streams[0], other);
    }
  }
  for (size_t done = 0; done < most; done += std::min(turn, most)) {
    for (const Batch& batch : batches) {
      const auto rest =
          std::span(batch.collectives).subspan(std::min(done, batch.collectives.size()));
      launch(*batch.comm, rest.first(std::min(turn, rest.size())), batch.streams[0]);
    }
  }
  for (const Batch& batch : batches) {
    launch(*batch.comm, batch.messages, batch.streams[0]);
    for (StreamHandle other : std::span(batch.streams).subspan(1)) {
      enqueue_wait(batch.comm->device(), other, batch.streams[0]);
    }
  }
}

Result finish(const Task& task) {
  if (!task.comm->options().is_blocking) return Result::kInProgress;
  const Result result = guarded([&] { task.comm->task().get(); });
  if (result != Result::kSuccess) task.on_failure();
  return result;
}

// Ends one level of nesting. At the outermost, passes the batches to `use`, unless a call has
// failed.
template <class Use>
Result end_group(const Use& use) {
  if (open_group().depth == 0) throw Refusal(Result::kInvalidUsage, "no group has been started");
  if (--open_group().depth > 0) return Result::kSuccess;
  const Group group = std::exchange(open_group(), {});
  if (group.result != Result::kSuccess) return group.result;
  Result result = Result::kSuccess;
  for (const Task& task : group.tasks) {
    const Result own = finish(task);
    if (result == Result::kSuccess || (result == Result::kInProgress && own != Result::kSuccess))
      result = own;
  }
  use(group.batches);
  return result;
}

}  // namespace

void submit(const std::shared_ptr<Comm>& comm, StreamCall call) {
  Communicator& engine = comm->open_engine();
  validate(call.call, engine.members());
  if (call.call.bytes() == 0) return;
  call.call.compression = engine.compression();
  Group& group = open_group();
  if (group.depth == 0) return launch(*comm, {&call.call, 1}, call.stream);

  auto batch = std::ranges::find(group.batches, comm, &Batch::comm);
  if (batch == group.batches.end()) batch = group.batches.insert(batch, {comm, {}, {}, {}});
  if (std::ranges::count(batch->streams, call.stream) == 0) batch->streams.push_back(call.stream);
  (is_point_to_point(call.call.collective) ? batch->messages : batch->collectives)
      .push_back(std::move(call.call));
}

StreamHandle stream_for(const std::shared_ptr<Comm>& comm, StreamHandle given) {
  const std::vector<Batch>& batches = open_group().batches;
  const auto batch = std::ranges::find(batches, comm, &Batch::comm);
  return batch == batches.end() ? given : batch->streams.front();
}

Result complete_task(const std::shared_ptr<Comm>& comm, std::function<void()> on_failure) {
  Task task{comm, std::move(on_failure)};
  if (open_group().depth == 0) return finish(task);
  open_group().tasks.push_back(std::move(task));
  return Result::kSuccess;
}

Result noting_in_group(Result result) noexcept {
  Group& group = open_group();
  if (group.depth > 0 && result != Result::kSuccess && result != Result::kInProgress) {
    group.result = result;
  }
  return result;
}

MYCOLL_EXPORT(Result, GroupStart) {
  ++open_group().depth;
  return Result::kSuccess;
}

MYCOLL_EXPORT(Result, GroupEnd) {
  return guarded([] { return end_group([](std::span<const Batch> batches) { launch(batches); }); });
}

MYCOLL_EXPORT(Result, GroupSimulateEnd, Estimate* estimate) {
  return guarded([&] {
    std::chrono::duration<float, std::micro> total{};
    const Result result = end_group([&](std::span<const Batch> batches) {
      for (const Batch& batch : batches) {
        for (const std::vector<Call>* calls : {&batch.collectives, &batch.messages}) {
          for (const Call& call : *calls)
            total += batch.comm->engine().estimate(call, batch.comm->device());
        }
      }
    });
    check_preamble(estimate, offsetof(Estimate, microseconds) + sizeof(float), Estimate::kMagic);
    estimate->microseconds = total.count();
    return result;
  });
}

}  // namespace mycoll::nccl
