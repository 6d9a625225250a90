#include "backend/batch.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "backend/errors.h"
#include "backend/work/waiting.h"

namespace mycoll::backend {
namespace {

// Tells `observer` when all of `works` have ended, with the first failure among them.
void observe_all(const std::vector<WorkPtr>& works, Work::Observer observer) {
  struct Tally {
    Work::Observer observer;
    size_t unfinished = 0;
    std::mutex mutex;
    c10d::WorkResult result = c10d::WorkResult::SUCCESS;
    Duration longest{};
  };
  if (works.empty()) return observer(c10d::WorkResult::SUCCESS, Duration::zero());
  const auto tally = std::make_shared<Tally>();
  tally->observer = std::move(observer);
  tally->unfinished = works.size();
  for (const WorkPtr& work : works) {
    work->observe([tally](c10d::WorkResult result, Duration took) {
      std::unique_lock lock(tally->mutex);
      if (tally->result == c10d::WorkResult::SUCCESS) tally->result = result;
      tally->longest = std::max(tally->longest, took);
      if (--tally->unfinished > 0) return;
      lock.unlock();
      tally->observer(tally->result, tally->longest);
    });
  }
}

}  // namespace

Batch::Batch(std::shared_ptr<Dispatcher> dispatcher)
    : Work(dispatcher->group(), dispatcher->latest_call(c10d::OpType::COALESCED)),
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
      return dispatcher_->start(dispatcher_->latest_call(opType_),
                                {std::move_iterator(begin), std::move_iterator(end)});
    }));
    begin = end;
  }
}

void Batch::close() {
  const std::exception_ptr error = torch_error_from([&] { flush(); });
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  if (!exception_) exception_ = error;
  std::vector<Observer> observers = std::exchange(observers_, {});
  lock.unlock();
  for (Observer& observer : observers) observe(std::move(observer));
  if (error) std::rethrow_exception(error);
}

void Batch::observe(Observer observer) {
  std::unique_lock lock(mutex_);
  if (!is_closed_) return observers_.push_back(std::move(observer));
  const std::vector<WorkPtr> works = works_;
  const bool has_started_all = !exception_;
  lock.unlock();
  if (!has_started_all) return observer(c10d::WorkResult::COMM_ERROR, Duration::zero());
  observe_all(works, std::move(observer));
}

bool Batch::isSuccess() const { return !exception(); }

std::exception_ptr Batch::exception() const {
  const std::scoped_lock lock(mutex_);
  for (const WorkPtr& work : works_) {
    if (std::exception_ptr error = work->exception()) return error;
  }
  return exception_;
}

std::vector<WorkPtr> Batch::started_works() {
  close();
  const std::scoped_lock lock(mutex_);
  return works_;
}

bool Batch::isCompleted() {
  return std::ranges::all_of(started_works(), [](const auto& work) { return work->isCompleted(); });
}

bool Batch::wait(std::chrono::milliseconds timeout) {
  const Clock::time_point deadline = deadline_for(timeout);
  for (const WorkPtr& work : started_works()) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    work->wait(timeout <= kNoTimeout ? timeout : std::max(left, std::chrono::milliseconds(1)));
  }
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
  if (works.empty()) return dispatcher_->start(dispatcher_->latest_call(opType_), {})->getFuture();
  TORCH_CHECK(works.size() == 1,
              "mycoll: a batch that mixes devices, or messages with collectives, has no future");
  return works[0]->getFuture();
}

float Batch::getDuration() const {
  const std::scoped_lock lock(mutex_);
  TORCH_CHECK(held_back_.empty(), kNoDurationYet);
  float longest = 0;
  for (const WorkPtr& work : works_) longest = std::max(longest, work->getDuration());
  return longest;
}

}  // namespace mycoll::backend
