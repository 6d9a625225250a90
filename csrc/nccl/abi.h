// The types of NCCL's binary interface. Only their layouts and values matter, not their names.
#pragma once

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/error.h"
#include "net/bootstrap/store_protocol.h"

// Begins the definition of ncclNAME, and exports it as pncclNAME too, for profilers.
#define MYCOLL_EXPORT(Return, name, ...)                                                    \
  extern "C" Return pnccl##name(__VA_ARGS__) noexcept __attribute__((alias("nccl" #name))); \
  extern "C" Return nccl##name(__VA_ARGS__) noexcept

namespace mycoll::nccl {

// The version whose interface this is. Clients switch features on by it.
inline constexpr int kVersion = 23203;

// NOLINTNEXTLINE(performance-enum-size): it is an int in C.
enum class Result : int {
  kSuccess,
  kCudaError,
  kSystemError,
  kInternalError,
  kInvalidArgument,
  kInvalidUsage,
  kRemoteError,
  kInProgress,
  kTimeout,
};

using Handle = void*;  // Of a communicator.
using UniqueId = StoreAddress;
static_assert(sizeof(UniqueId) == 128);

inline constexpr int kUnset = INT_MIN;
inline constexpr int kNoColour = -1;
inline constexpr int kBuiltInOps = 5;

// The start of each structure that may grow in later versions.
struct Preamble {
  static constexpr uint32_t kMagic = 0xcafebeef;

  size_t size = 0;
  uint32_t magic = 0;
  uint32_t version = 0;
};

// A communicator's configuration, up to the last field that has an effect here.
struct Config {
  Preamble preamble;
  int is_blocking = kUnset;
  int cluster_size = kUnset;
  int min_blocks = kUnset;
  int max_blocks = kUnset;
};

// A single collective's configuration.
struct CallConfig {
  Preamble preamble;
  void* extensions = nullptr;
  int resource_hints[4]{};  // NOLINT(modernize-avoid-c-arrays)
  const char* algorithms = nullptr;
  int insists_on_algorithms = 1;
  int block_policy = kUnset;
  uint64_t profiler_tag = 0;
  void* launch_event = nullptr;
};

// The start of a communicator's properties. Capabilities follow, for which zero means "no".
struct Properties {
  Preamble preamble;
  int rank;
  int ranks;
  int device;
  int nvml_device;
};

struct Estimate {
  static constexpr uint32_t kMagic = 0x74685283;

  Preamble preamble;
  float microseconds;
};

// Some of a communicator's ranks, at equal distances, as one of them sees them.
struct Team {
  int ranks;
  int rank;
  int stride;
};

// Throws a UsageError unless the caller has initialised its structure, with at least `least` bytes.
inline void check_preamble(const void* given, size_t least = sizeof(Preamble),
                           uint32_t magic = Preamble::kMagic) {
  const auto* preamble = static_cast<const Preamble*>(given);
  require(preamble != nullptr && preamble->magic == magic && preamble->size >= least,
          "a structure was not set up with its NCCL_..._INITIALIZER");
}

// Copies as much of a caller's structure as both sides know.
template <class Structure>
Structure read_structure(const void* given) {
  check_preamble(given);
  Structure known;
  std::memcpy(static_cast<void*>(&known), given,
              std::min(sizeof(known), static_cast<const Preamble*>(given)->size));
  return known;
}

}  // namespace mycoll::nccl
