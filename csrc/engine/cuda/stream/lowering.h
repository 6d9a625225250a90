// Turns a plan into what a stream can do by itself: wait for a word, write a word, copy, and run a
// kernel that waits for nothing. It makes no CUDA call.
#pragma once

#include <span>
#include <vector>

#include "base/layout/launch.h"
#include "base/layout/stream_page.h"
#include "engine/planner.h"

namespace mycoll {

struct WordOperation {
  enum Kind : uint8_t { kAwaitAtLeast, kWrite32, kWrite64 };

  Kind kind;
  void* address;
  uint64_t value;
};

struct Copy {
  std::byte* to;
  const std::byte* from;
  size_t bytes;
};

// Takes a stream's work, in order.
class StreamSink {
 public:
  virtual ~StreamSink() = default;

  virtual void run(std::span<const WordOperation> operations) = 0;
  // In any order.
  virtual void copy(std::span<const Copy> copies) = 0;
  // The job's plan names no peer.
  virtual void compute(const Job& job) = 0;
};

// All addresses are the stream's.
struct StreamPeer {
  StreamPage* page;
  PeerMemory memory;
};

class StreamLowering {
 public:
  struct Options {
    uint32_t slot_bytes;
    uint32_t lanes;          // Of the kernels.
    bool uses_copy_engines;  // Otherwise the kernels copy too.
  };

  static size_t inbox_bytes(uint32_t slot_bytes) {
    return kSlotGranule + size_t{kSlotDepth} * slot_bytes;
  }

  // `peers` are by rank. Our own needs only its page.
  StreamLowering(int rank, std::vector<StreamPeer> peers, const Options& options);

  void lower(const Job& job, StreamSink& sink);

 private:
  struct Direction {
    uint64_t messages = 0;
    bool has_carried_signature = false;  // In this call.
  };

  void lower_stage(const Job& job, size_t stage, uint64_t pass, StreamSink& sink);
  // Each adds what comes before the data moves and what comes after, and returns the slot.
  std::byte* open_source(int peer, const Signature& signature);
  std::byte* open_destination(int peer, const Signature& signature);
  void mark(StreamMark::Kind kind, int peer = 0, uint32_t slot = 0, uint64_t bytes = 0);
  void flush(StreamSink& sink);

  int rank_;
  std::vector<StreamPeer> peers_;
  Options options_;
  StreamPage* own_;
  std::vector<Direction> incoming_;
  std::vector<Direction> outgoing_;
  std::vector<WordOperation> pending_;
  std::vector<WordOperation> resets_;
  std::vector<WordOperation> signals_;
};

}  // namespace mycoll
