#pragma once

#include <array>
#include <atomic>
#include <cstring>
#include <optional>
#include <string>

#include "net/control/control_socket.h"
#include "net/local/shared_per_rank.h"
#include "watch/gossip/rank_status.h"

namespace mycoll {

// A string in shared memory, which one writer replaces and others read. Neither side ever waits,
// since the other may be stopped or killed at any moment.
template <size_t kCapacity>
class Seqlock {
 public:
  // Replaces the contents with `bytes`, cut to kCapacity.
  void write(std::string bytes) {
    bytes.resize(std::min(bytes.size(), kCapacity));
    ++version_;  // Odd while it is being written.
    size_ = bytes.size();
    bytes.resize(round_up(bytes.size(), kWord));
    for (size_t at = 0; at < bytes.size(); at += kWord) {
      uint64_t word = 0;
      std::memcpy(&word, &bytes[at], kWord);
      words_[at / kWord].store(word, std::memory_order_release);
    }
    ++version_;
  }

  // Returns the contents, and sets `seen` to their version. Empty if the version is still `seen`,
  // or if a write got in the way. Version 0 means that nothing has been written.
  std::optional<std::string> read(uint64_t& seen) const {
    const uint64_t version = version_;
    if (version == seen || version % 2 != 0) return std::nullopt;
    const size_t size = std::min<size_t>(size_, kCapacity);
    std::string bytes;
    for (size_t at = 0; at < size; at += kWord) bytes += to_bytes(words_[at / kWord].load());
    if (version_ != version) return std::nullopt;
    seen = version;
    return bytes.substr(0, size);
  }

 private:
  static constexpr size_t kWord = sizeof(uint64_t);

  std::atomic<uint64_t> version_;
  std::atomic<uint64_t> size_;
  std::array<std::atomic<uint64_t>, kCapacity / kWord> words_;
};

// The shared memory in which a rank shows its state to the other ranks of its host. It stays
// readable after the rank has exited.
struct RankPage {
  StatusPage status;
  alignas(64) std::atomic<uint64_t> last_identity;  // With `last_bytes`, the latest call.
  std::atomic<uint64_t> last_bytes;
  alignas(64) std::atomic<uint64_t> heartbeat;  // Counts the watchdog's checks.
  std::atomic<bool> has_left;                   // Set when the rank leaves the group in good order.
  Seqlock<kMaxReportBytes> report;  // The encoded Report, if this rank has aborted the group.
  Seqlock<RankStatus::kMaxBytes> rank_status;  // The latest encoded RankStatus.

  [[nodiscard]] Signature last_call() const { return {last_identity, last_bytes}; }
};

// The pages of all ranks of this host.
using HostPages = SharedPerRank<RankPage>;

}  // namespace mycoll
