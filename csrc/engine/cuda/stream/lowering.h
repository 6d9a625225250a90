// Turns a plan into what a stream can do by itself: wait for a word, write a word, copy, and run a
// kernel that waits for nothing. It makes no CUDA call.
#pragma once

#include <span>
#include <vector>

#include "base/layout/launch.h"
#include "base/layout/stream_page.h"
#include "engine/planner.h"

namespace mycoll {

// A stream memory operation: waits until the 64-bit word at `address` is at least `value`, or
// writes `value` there.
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

// Receives the work for a stream, which must run in the order of these calls.
class StreamSink {
 public:
  virtual ~StreamSink() = default;

  // Enqueues waits and writes, to run in order.
  virtual void run(std::span<const WordOperation> operations) = 0;
  // Enqueues copies, which may run in any order among themselves.
  virtual void copy(std::span<const Copy> copies) = 0;
  // Enqueues a kernel for a job whose plan names no peer, and so waits for nothing.
  virtual void compute(const Job& job) = 0;
};

// A rank's semaphores and our link to it, as device addresses.
struct StreamPeer {
  StreamPage* page;
  PeerMemory memory;
};

// Lowers one rank's jobs to work for a StreamSink.
class StreamLowering {
 public:
  struct Options {
    uint32_t slot_bytes;
    uint32_t lanes;          // How many lanes a kernel spreads its work over.
    bool uses_copy_engines;  // If false, kernels do the plain copies as well as the folds.
  };

  // The size of an inbox: room for the transport's test write, and then the slots.
  static size_t inbox_bytes(uint32_t slot_bytes) {
    return kSlotGranule + size_t{kSlotDepth} * slot_bytes;
  }

  // `peers` are by rank. This rank's own entry needs only `page`.
  StreamLowering(int rank, std::vector<StreamPeer> peers, const Options& options);

  // Passes all of the job's work to `sink`. Jobs must run in the order in which they are lowered.
  void lower(const Job& job, StreamSink& sink);

 private:
  // The state of one direction of the link to a peer.
  struct Direction {
    uint64_t messages = 0;
    bool has_carried_signature = false;  // Whether the current call has had its first message here.
  };

  void lower_stage(const Job& job, size_t stage, uint64_t pass, StreamSink& sink);
  // Returns the slot of the next message from `peer`. Queues the wait for that message, and the
  // credit that is returned once the data has moved.
  std::byte* open_source(int peer, const Signature& signature);
  // Returns the slot of the next message to `peer`. Queues the wait for that slot's credit, and the
  // signal that is sent once the data has moved.
  std::byte* open_destination(int peer, const Signature& signature);
  // Queues a write of StreamPage::mark, which tells the watchdog what the stream does next.
  void mark(StreamMark::Kind kind, int peer = 0, uint32_t slot = 0, uint64_t bytes = 0);
  void flush(StreamSink& sink);

  int rank_;
  std::vector<StreamPeer> peers_;
  Options options_;
  StreamPage* own_;
  std::vector<Direction> incoming_;
  std::vector<Direction> outgoing_;
  std::vector<WordOperation> pending_;  // What the next flush() passes on.
  std::vector<WordOperation> resets_;   // Reset the semaphores once the stage's waits are over.
  std::vector<WordOperation> signals_;  // Tell the peers, once the stage's data has moved.
};

}  // namespace mycoll
