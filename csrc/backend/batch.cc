#include "backend/batch.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "backend/errors.h"
#include "backend/work/waiting.h"

namespace mycoll::backend {

Batch::Batch(std::shared_ptr<Dispatcher> dispatcher)
    : Work(dispatcher->communicator().members().rank, c10d::OpType::COALESCED),
      dispatcher_(std::move(dispatcher)) {}

void Batch::add(Operations operations) {
  const std::scoped_lock lock(mutex_);
  std::ranges::move(operations, std::back_inserter(held_back_));
}

void Batch::refuse(std::exception_ptr error) {
  const std::scoped_lock lock(mutex_);
  if (!refusal_) refusal_ = std::move(error);
}

void Batch::flush() {
  const std::scoped_lock lock(mutex_);
  Operations operations = std::exchange(held_back_, {});
  if (refusal_) std::rethrow_exception(std::exchange(refusal_, nullptr));

  const auto kind_of = [](const Operation& operation) {
    return std::pair(operation.device(), is_point_to_point(operation.call().collective));
  };
  for (auto begin = operations.begin(); begin != operations.end();) {
    const auto end = std::find_if(begin, operations.end(), [&](const Operation& operation) {
      return kind_of(operation) != kind_of(*begin);
    });
    works_.push_back(with_torch_errors([&] {
      return dispatcher_->start({std::move_iterator(begin), std::move_iterator(end)}, opType_);
    }));
    begin = end;
  }
}

std::vector<WorkPtr> Batch::started_works() {
  flush();
  const std::scoped_lock lock(mutex_);
  return works_;
}

bool Batch::isCompleted() {
  return std::ranges::all_of(started_works(), [](const auto& work) { return work->isCompleted(); });
}

bool Batch::wait(std::chrono::milliseconds timeout) {
  for (const WorkPtr& work : started_works()) work->wait(timeout);
  Work::synchronize();
  return true;
}

void Batch::synchronize() {
  for (const WorkPtr& work : started_works()) work->synchronize();
  Work::synchronize();
}

std::vector<at::Tensor> Batch::result() {
  std::vector<at::Tensor> results;
  for (const WorkPtr& work : started_works()) {
    std::ranges::move(work->result(), std::back_inserter(results));
  }
  return results;
}

c10::intrusive_ptr<c10::ivalue::Future> Batch::getFuture() {
  const std::vector<WorkPtr> works = started_works();
  if (works.empty()) return dispatcher_->start({}, opType_)->getFuture();
  TORCH_CHECK(works.size() == 1,
              "mycoll: a batch that mixes devices, or messages with collectives, has no future");
  return works[0]->getFuture();
}

void Batch::abort() { dispatcher_->communicator().abort(); }

float Batch::getDuration() const {
  const std::scoped_lock lock(mutex_);
  TORCH_CHECK(held_back_.empty(), kNoDurationYet);
  float longest = 0;
  for (const WorkPtr& work : works_) longest = std::max(longest, work->getDuration());
  return longest;
}

}  // namespace mycoll::backend
