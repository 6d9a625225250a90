#include "nccl/comm.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "base/per_process.h"
#include "engine/handles.h"
#include "engine/joining.h"
#include "nccl/errors.h"
#include "net/bootstrap/store_client.h"
#include "net/bootstrap/store_server.h"
#include "os/thread.h"

namespace mycoll::nccl {
namespace {

struct LiveComms {
  std::mutex mutex;
  std::unordered_map<Handle, std::shared_ptr<Comm>> by_handle;
};

// A rank that exits without destroying its communicators may still owe its peers data. And our
// threads must not take CUDA's shutdown for a fault.
void leave_all() {
  const Clock::time_point deadline = deadline_after(std::chrono::seconds(2));
  auto& live = per_process<LiveComms>();
  const std::scoped_lock lock(live.mutex);
  for (const auto& [handle, comm] : live.by_handle) {
    if (const auto engine = find_by_handle(handle)) engine->leave(deadline - Clock::now());
  }
}

// To be called after the first use of CUDA, so that leave_all() runs before CUDA's own exit
// handler.
void leave_all_at_exit() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (std::atexit(leave_all) != 0) throw Error("atexit failed");
  });
}

// Only the first rank of a process's first group speaks, so that a job gets one line.
void announce_takeover(const StoreAddress& store, int rank) {
  static const uint64_t first_space = store.space;
  if (rank == 0 && store.space == first_space && std::getenv("_MYCOLL_RUN") != nullptr) {
    log_line("took over this job's NCCL calls");
  }
}

}  // namespace

Comm::Options Comm::Options::with(const void* config) const {
  if (config == nullptr) return *this;
  const auto given = read_structure<Config>(config);
  require(given.is_blocking == kUnset || given.is_blocking == 0 || given.is_blocking == 1,
          "a configuration's `blocking` must be 0 or 1, not ", given.is_blocking);
  require(given.max_blocks == kUnset || given.max_blocks > 0,
          "a configuration's `maxCTAs` must be positive, not ", given.max_blocks);
  return {device, given.is_blocking == kUnset ? is_blocking : given.is_blocking == 1,
          given.max_blocks == kUnset ? max_blocks : given.max_blocks};
}

std::shared_ptr<Comm> Comm::join(const UniqueId& id, int rank, int ranks, const Options& options) {
  require(rank >= 0 && rank < ranks, "there is no rank ", rank, " in a group of ", ranks);
  return start(options, [=](Comm& /*comm*/) { return Place{id, {rank, ranks, {}}}; });
}

std::shared_ptr<Comm> Comm::split(int colour, int key, const Options& options) {
  struct Wish {
    int colour;
    int key;
  };
  const GroupRanks& members = engine().members();
  const auto wishes = std::make_shared<std::vector<Wish>>(members.ranks, Wish{colour, key});
  std::unique_lock lock(mutex_);
  // Numbered here, since the threads of two splits may learn their ranks in either order.
  const std::string label = concat("split ", ++splits_);
  // Started on this thread, to keep the order of splits. The completion keeps the buffers alive.
  const RequestPtr request = engine_->start(all_gather_in_place(*wishes, members.rank),
                                            [wishes](const std::exception_ptr& /*error*/) {});
  lock.unlock();

  if (colour == kNoColour) {
    auto bystander = std::make_shared<Comm>(options);
    bystander->start_task(
        [parent = shared_from_this(), request] { parent->wait_for(parent->engine(), request); });
    return bystander;
  }
  return start_child(options, [=, parent = shared_from_this()](Comm& child) {
    child.wait_for(parent->engine(), request);
    std::vector<int> ranks(wishes->size());
    std::iota(ranks.begin(), ranks.end(), 0);
    std::erase_if(ranks, [&](int rank) { return (*wishes)[rank].colour != colour; });
    std::ranges::sort(ranks, {}, [&](int rank) { return std::pair((*wishes)[rank].key, rank); });
    return parent->place_of_child(ranks, label);
  });
}

std::shared_ptr<Comm> Comm::shrink(std::span<const int> excluded, const Options& options) {
  Place place = place_of_child(engine().subgroups().ranks_without(excluded), "shrink");
  return start_child(options, [place = std::move(place)](Comm& /*child*/) { return place; });
}

Comm::Place Comm::place_of_child(const std::vector<int>& ranks, const std::string& label) const {
  Subgroup subgroup = joined_.load()->subgroups().next(ranks, label);
  Place place{stores_[ranks.front()], std::move(subgroup.members)};
  place.store.space = keyed_hash({space_, 0}, std::as_bytes(std::span(&subgroup.id, 1)));
  return place;
}

void Comm::wait_for(Communicator& parent, const RequestPtr& request) const {
  while (!parent.wait(request, deadline_after(std::chrono::milliseconds(50)))) {
    if (is_cancelled_) throw Fault("start-up was aborted");
  }
  if (request->error) std::rethrow_exception(request->error);
}

std::shared_ptr<Comm> Comm::start(const Options& options, std::function<Place(Comm&)> locate) {
  auto comm = std::make_shared<Comm>(options);
  comm->start_task([&self = *comm, locate = std::move(locate)] { self.join_at(locate(self)); });
  auto& live = per_process<LiveComms>();
  const std::scoped_lock lock(live.mutex);
  live.by_handle[comm.get()] = comm;
  return comm;
}

std::shared_ptr<Comm> Comm::start_child(const Options& options,
                                        std::function<Place(Comm&)> locate) {
  std::shared_ptr<Comm> child = start(options, std::move(locate));
  const std::scoped_lock lock(mutex_);
  std::erase_if(children_, [](const auto& other) { return other.expired(); });
  children_.push_back(child);
  return child;
}

void Comm::join_at(const Place& place) {
  StoreClient store(place.store, [this] { return is_cancelled_.load(); });
  GroupOptions group{.members = place.members, .timeout = kNoTimeout, .settings = {}};
  Settings& settings = group.settings;
  std::vector<StoreAddress> stores(place.members.ranks);
  try {
    settings = Settings::from_environment(/*is_for_nccl=*/true);
    group.machine = machine_for(settings);
    stores[place.members.rank] = open_store(settings);
  } catch (const Error& error) {
    decline_to_join(store, place.members, error.what());
    throw;
  }
  if (settings.nccl_timeout_seconds)
    group.timeout = std::chrono::seconds(*settings.nccl_timeout_seconds);
  // As with NCCL, nothing behind a failed call runs until the client has seen the error and aborts.
  group.hooks.holds_failed_kernels = true;
  settings.is_bound_to_gpu = options_.device.has_value();
  settings.max_ctas = std::min(settings.max_ctas, options_.max_blocks.value_or(settings.max_ctas));

  const auto engine = std::make_shared<Communicator>(store, std::move(group));
  {
    const std::scoped_lock lock(mutex_);
    if (is_cancelled_) throw Fault("start-up was aborted");
    engine_ = engine;
  }
  if (place.members.rank == 0) store.clear();
  Call exchange = all_gather_in_place(stores, place.members.rank);
  exchange.is_out_of_band = true;
  exchange.on_behalf_of = AwaitedCall::start_up();
  engine->run(std::move(exchange));
  if (options_.device) engine->connect(*options_.device);

  publish_handle(this, engine);
  leave_all_at_exit();
  announce_takeover(place.store, place.members.rank);
  space_ = place.store.space;
  stores_ = std::move(stores);
  joined_ = engine.get();
}

std::shared_ptr<Comm> Comm::of(Handle handle) {
  auto& live = per_process<LiveComms>();
  const std::scoped_lock lock(live.mutex);
  const auto found = live.by_handle.find(handle);
  require(found != live.by_handle.end(), "the communicator is null, or has been destroyed");
  return found->second;
}

int Comm::device() const {
  if (!options_.device) throw Refusal(Result::kCudaError, "this process sees no GPU");
  return *options_.device;
}

Communicator& Comm::engine() {
  if (joined_ == nullptr) task().get();
  return *joined_;
}

Communicator& Comm::open_engine() {
  if (is_closed_) {
    throw Refusal(Result::kInvalidUsage, "the communicator has been finalized or revoked");
  }
  return engine();
}

void Comm::start_task(std::function<void()> action) {
  const auto outcome = std::make_shared<std::promise<void>>();
  const std::scoped_lock lock(mutex_);
  start_thread("mycoll-task",
               [=, self = shared_from_this(), earlier = task_, action = std::move(action)] {
                 try {
                   if (earlier.valid()) earlier.get();
                   action();
                   outcome->set_value();
                 } catch (...) {
                   outcome->set_exception(std::current_exception());
                 }
               });
  task_ = outcome->get_future();
}

std::shared_future<void> Comm::task() const {
  const std::scoped_lock lock(mutex_);
  return task_;
}

Result Comm::state() {
  const std::shared_future<void> latest = task();
  if (latest.wait_for(Duration::zero()) != std::future_status::ready) return Result::kInProgress;
  latest.get();
  const std::optional<Report> report = is_closed_ ? std::nullopt : engine().failure();
  if (!report) return Result::kSuccess;
  throw Refusal(report->is_timeout ? Result::kTimeout : Result::kRemoteError, report->text);
}

void Comm::revoke() {
  Communicator& group = open_engine();
  is_closed_ = true;
  group.abort();
  start_task([&group] { group.leave(kNoTimeout); });
}

void Comm::finalize() {
  Communicator& group = open_engine();
  is_closed_ = true;
  start_task([&group] { group.leave(kNoTimeout); });
}

// The handle stays valid until the end, so that another thread can abort a destroy that waits.
void Comm::destroy(Duration grace) {
  std::unique_lock lock(mutex_);
  is_cancelled_ = is_closed_ = true;
  for (const std::weak_ptr<Comm>& child : children_) {
    if (const auto alive = child.lock(); alive && grace == Duration::zero())
      alive->is_cancelled_ = true;
  }
  const std::shared_ptr<Communicator> engine = engine_;
  lock.unlock();
  if (engine) engine->close(grace);
  auto& live = per_process<LiveComms>();
  const std::scoped_lock erasing(live.mutex);
  live.by_handle.erase(this);
}

int Comm::add_operator(const PremulSum& sum) {
  const std::scoped_lock lock(mutex_);
  int op = kBuiltInOps;
  while (!operators_.try_emplace(op, sum).second) ++op;
  return op;
}

Comm::PremulSum Comm::operator_of(int op) const {
  const std::scoped_lock lock(mutex_);
  require(operators_.contains(op), "this communicator has no operator ", op);
  return operators_.at(op);
}

void Comm::remove_operator(int op) {
  const std::scoped_lock lock(mutex_);
  require(operators_.erase(op) == 1, "this communicator has no operator ", op, " to destroy");
}

}  // namespace mycoll::nccl
