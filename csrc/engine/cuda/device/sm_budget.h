#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

namespace mycoll {

// Deals a GPU's multiprocessors (SMs) out to the kernels of all groups of a process. Thread-safe.
//
// A kernel that waits for its peer keeps its SMs. The GPU spreads even small blocks over empty SMs,
// and a matrix product or a large collective needs whole ones. So kernels that may run at the same
// time get three quarters of the SMs between them, and beyond that only Request::least.
class SmBudget {
 public:
  // The SMs that a sequence of kernels holds: kernels that run one after another, such as a group's
  // collectives or the messages on one link.
  class Claim {
   public:
    // `is_idle` tells whether all of the sequence's kernels have ended. Any thread may call it.
    Claim(SmBudget& budget, std::function<bool()> is_idle);
    ~Claim();
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;

   private:
    friend SmBudget;

    SmBudget& budget_;
    std::function<bool()> is_idle_;
    uint32_t launched_ = 0;  // The most blocks of a kernel since the sequence was last seen idle.
    // The most blocks of a kernel in a graph, which may be replayed unseen.
    uint32_t captured_ = 0;
    const void* stream_ = nullptr;  // Of the latest launch.
    uint64_t capture_ = 0;          // Of the latest launch.
    bool is_launching_ = false;     // The launch is granted, but `is_idle_` may not show it yet.
  };

  struct Request {
    uint32_t wanted;     // The blocks with which the kernel is fastest.
    uint32_t least = 1;  // The blocks that it takes even if the budget is used up.
    bool is_message = false;
    const void* stream = nullptr;
    uint64_t capture = 0;  // The id of the stream's graph capture, or zero.
  };

  // The blocks for one launch. To be kept until Claim's `is_idle` would see that launch.
  class Grant {
   public:
    // `claims` are those of the sequences that the kernel is part of; at least one.
    Grant(std::span<Claim* const> claims, const Request& request);
    ~Grant();
    Grant(const Grant&) = delete;
    Grant& operator=(const Grant&) = delete;

    // At most Request::wanted. Zero if the budget is used up.
    [[nodiscard]] uint32_t blocks() const { return blocks_; }

   private:
    Claim& holder_;
    uint32_t blocks_;
  };

  explicit SmBudget(uint32_t multiprocessors) : multiprocessors_(multiprocessors) {}

  // Notes that the kernels of `ranks` processes, this one included, run on the GPU at the same
  // time.
  void share_among(uint32_t ranks);
  // Runs `action` if no kernel of ours is running or queued, and lets none be launched meanwhile.
  void if_idle(const std::function<void()>& action);

 private:
  uint32_t grant(std::span<Claim* const> own, const Request& request);
  // The blocks of other sequences that could run beside the requested kernel. Unless `is_exact`,
  // those that have ended since they were last asked count too, which saves asking the driver.
  uint32_t taken(std::span<Claim* const> own, const Request& request, bool is_exact);

  uint32_t multiprocessors_;
  std::mutex mutex_;
  uint32_t sharers_ = 1;
  std::vector<Claim*> claims_;
};

}  // namespace mycoll
