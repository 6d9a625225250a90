// Times the bare copies and sums of a two-shot all_reduce, using spinning threads and no checks.
//
// Usage: program RANKS THREADS_PER_RANK BYTES...; prints the microseconds per call for each size.

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr size_t kSlotFloats = 16 << 10;

// Carries a rank's contribution to the rank that sums that part, and then the sum back.
struct Slot {
  alignas(128) std::atomic<uint64_t> messages = 0;
  alignas(128) std::array<float, kSlotFloats> data;
};

class BareGroup {
 public:
  BareGroup(size_t ranks, size_t lanes)
      : ranks_(ranks), lanes_(lanes), slots_(lanes * ranks * ranks), tensors_(ranks) {}

  // Returns the median time of an all_reduce of `count` floats. Throws if a sum is wrong.
  double microseconds_for(size_t count) {
    for (std::vector<float>& tensor : tensors_) tensor.assign(count, 1);
    const double once = seconds_for(1);
    for (const std::vector<float>& tensor : tensors_) {
      if (std::ranges::count(tensor, ranks_) != std::ssize(tensor))
        throw std::logic_error("a sum is wrong");
    }
    const auto calls = static_cast<int>(std::clamp(0.03 / once, 2.0, 200.0));
    std::array<double, 5> times{};
    for (double& time : times) time = seconds_for(calls);
    std::ranges::sort(times);
    return times[times.size() / 2] * 1e6;
  }

 private:
  double seconds_for(int calls) {
    std::vector<double> seconds(ranks_ * lanes_);
    std::atomic<size_t> absent = seconds.size();
    std::vector<std::jthread> threads;
    threads.reserve(seconds.size());
    for (size_t index = 0; index < seconds.size(); ++index) {
      threads.emplace_back([&, index] {
        for (--absent; absent != 0;) std::this_thread::yield();
        const auto began = std::chrono::steady_clock::now();
        for (int call = 0; call < calls; ++call) all_reduce(index / lanes_, index % lanes_);
        seconds[index] =
            (std::chrono::steady_clock::now() - began) / std::chrono::duration<double>(1);
      });
    }
    threads.clear();
    return std::ranges::max(seconds) / calls;
  }

  void all_reduce(size_t rank, size_t lane) {
    const std::span tensor(tensors_[rank]);
    const size_t part = (tensor.size() + ranks_ - 1) / ranks_;
    const auto slot = [&](size_t from, size_t to) -> Slot& {
      return slots_[(lane * ranks_ + from) * ranks_ + to];
    };
    const auto for_peers = [&](const auto& body) {
      for (size_t distance = 1; distance < ranks_; ++distance) body((rank + distance) % ranks_);
    };
    for (size_t at = lane * kSlotFloats; at < part; at += lanes_ * kSlotFloats) {
      const auto slice = [&](size_t owner) {
        const size_t begin = std::min(owner * part + at, tensor.size());
        return tensor.subspan(begin, std::min({kSlotFloats, part - at, tensor.size() - begin}));
      };
      const std::span own = slice(rank);
      for_peers([&](size_t peer) { send(slice(peer), slot(rank, peer)); });
      for_peers([&](size_t peer) {
        const std::span terms = await(slot(peer, rank), 1);
        for (size_t i = 0; i < own.size(); ++i) own[i] += terms[i];
      });
      for_peers([&](size_t peer) { send(own, slot(peer, rank)); });
      for_peers([&](size_t peer) {
        std::copy_n(await(slot(rank, peer), 0).begin(), slice(peer).size(), slice(peer).begin());
      });
    }
  }

  static void send(std::span<const float> data, Slot& slot) {
    std::ranges::copy(data, slot.data.begin());
    ++slot.messages;
  }
  static std::span<const float> await(const Slot& slot, uint64_t parity) {
    while (slot.messages % 2 != parity) continue;
    return slot.data;
  }

  size_t ranks_;
  size_t lanes_;
  std::vector<Slot> slots_;
  std::vector<std::vector<float>> tensors_;
};

}  // namespace

int main(int argc, char** argv) try {
  BareGroup group(std::stoul(argv[1]), std::stoul(argv[2]));
  for (const char* size : std::span(argv, argc).subspan(3))
    std::printf("%f\n", group.microseconds_for(std::stoul(size) / sizeof(float)));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
