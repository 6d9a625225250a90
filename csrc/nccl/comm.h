#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "engine/communicator.h"
#include "nccl/abi.h"

namespace mycoll::nccl {

// What a Handle stands for: a Communicator, once a thread of its own has joined the group. One
// thread can thus start several ranks, which all wait for each other. Thread-safe.
class Comm : public std::enable_shared_from_this<Comm> {
 public:
  struct Options {
    std::optional<int> device;  // Without a GPU, a communicator can be made but cannot move data.
    bool is_blocking = true;
    std::optional<int> max_blocks = std::nullopt;

    // These options, as changed by a caller's Config, which may be null.
    [[nodiscard]] Options with(const void* config) const;
  };

  // An operator from ncclRedOpCreatePreMulSum.
  struct PremulSum {
    Dtype dtype;
    Reduction reduction;
  };

  // Use join(), split() or shrink().
  explicit Comm(const Options& options) : options_(options) {}

  // Each of these three returns at once, with the joining as its task().
  static std::shared_ptr<Comm> join(const UniqueId& id, int rank, int ranks,
                                    const Options& options);
  // For kNoColour, the result only takes part in the split, and has no handle.
  std::shared_ptr<Comm> split(int colour, int key, const Options& options);
  // Needs neither the excluded ranks nor a parent that still works.
  std::shared_ptr<Comm> shrink(std::span<const int> excluded, const Options& options);

  // Throws a UsageError unless `handle` is that of a communicator which has not been destroyed.
  static std::shared_ptr<Comm> of(Handle handle);

  [[nodiscard]] const Options& options() const { return options_; }
  // Throws a Refusal if there is no GPU.
  [[nodiscard]] int device() const;
  // Waits until the group has been joined, and throws the error if that has failed.
  Communicator& engine();
  // As engine(), but throws a Refusal after revoke() or finalize().
  Communicator& open_engine();

  // Runs `action` on a new thread, after the present task, and makes that the task().
  void start_task(std::function<void()> action);
  // The latest work that runs on a thread of its own.
  [[nodiscard]] std::shared_future<void> task() const;
  // kInProgress while the task runs. Throws if that or the group has failed.
  Result state();

  // Aborts the calls in flight on all ranks, and starts the task of waiting for our kernels to end.
  void revoke();
  // Starts the task of waiting for this rank's calls and leaving the group.
  void finalize();
  // Gives unfinished calls `grace`, frees everything and makes the handle invalid. Without grace,
  // it also fails the children that are still joining, whose handles a blocked caller lacks.
  void destroy(Duration grace);

  int add_operator(const PremulSum& sum);
  [[nodiscard]] PremulSum operator_of(int op) const;
  void remove_operator(int op);

  // NCCL's calls never time out, and servers rely on that while they wait for requests.
  static constexpr Duration kNoTimeout = std::chrono::years(100);

 private:
  struct Place {
    StoreAddress store;
    GroupRanks members;
  };

  // `locate` runs on the task's thread, and may wait for other ranks.
  static std::shared_ptr<Comm> start(const Options& options, std::function<Place(Comm&)> locate);
  std::shared_ptr<Comm> start_child(const Options& options, std::function<Place(Comm&)> locate);
  void join_at(const Place& place);
  // The place of the child with these ranks of ours. For `label`, see Subgroups::next().
  [[nodiscard]] Place place_of_child(const std::vector<int>& ranks, const std::string& label) const;
  // Waits for a CPU call of `parent`, unless this communicator is destroyed first.
  void wait_for(Communicator& parent, const RequestPtr& request) const;

  Options options_;
  std::atomic<bool> is_cancelled_ = false;  // Matters only while joining.
  std::atomic<bool> is_closed_ = false;
  std::atomic<Communicator*> joined_ = nullptr;
  // These two do not change once `joined_` is set.
  uint64_t space_ = 0;
  std::vector<StoreAddress> stores_;  // Every rank's own. A child meets at that of its first rank.

  mutable std::mutex mutex_;  // Guards the members below.
  std::shared_ptr<Communicator> engine_;
  std::shared_future<void> task_;
  std::vector<std::weak_ptr<Comm>> children_;
  int splits_ = 0;
  std::map<int, PremulSum> operators_;
};

}  // namespace mycoll::nccl
