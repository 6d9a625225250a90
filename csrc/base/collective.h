// The calls that a group offers and the algorithms and protocols that carry them out.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace mycoll {

// The enumerators' values are on the wire.
enum class Collective : uint8_t {
  kAllReduce,
  kReduce,
  kBroadcast,
  kAllGather,
  kReduceScatter,
  kGather,
  kScatter,
  kAllToAll,
  kBarrier,
  kSend,
  kRecv,
};
inline constexpr int kCollectiveCount = static_cast<int>(Collective::kRecv) + 1;

enum class Algorithm : uint8_t { kOneShot, kTwoShot, kRing, kTree, kHierarchical, kPairwise };
inline constexpr std::array kAlgorithms{Algorithm::kOneShot,      Algorithm::kTwoShot,
                                        Algorithm::kRing,         Algorithm::kTree,
                                        Algorithm::kHierarchical, Algorithm::kPairwise};

enum class Protocol : uint8_t {
  kSimple,  // The payload, a fence, then the header.
  kLl,      // A flag beside every 4 bytes: no fence, at half the bandwidth.
  kLl128,   // A flag in every 128 bytes, for paths that deliver those whole.
};
inline constexpr std::array kProtocols{Protocol::kSimple, Protocol::kLl, Protocol::kLl128};

constexpr std::string_view name_of(Protocol protocol) {
  constexpr std::array<std::string_view, kProtocols.size()> kNames{"Simple", "LL", "LL128"};
  return kNames.at(static_cast<size_t>(protocol));
}

constexpr std::string_view name_of(Collective collective) {
  constexpr std::array<std::string_view, kCollectiveCount> kNames{
      "all_reduce", "reduce",  "broadcast", "all_gather", "reduce_scatter", "gather", "scatter",
      "all_to_all", "barrier", "send",      "recv"};
  return kNames.at(static_cast<size_t>(collective));
}

constexpr std::string_view name_of(Algorithm algorithm) {
  constexpr std::array<std::string_view, kAlgorithms.size()> kNames{
      "oneshot", "twoshot", "ring", "tree", "hierarchical", "pairwise"};
  return kNames.at(static_cast<size_t>(algorithm));
}

constexpr bool reduces(Collective collective) {
  return collective == Collective::kAllReduce || collective == Collective::kReduce ||
         collective == Collective::kReduceScatter;
}

constexpr bool has_root(Collective collective) {
  return collective == Collective::kReduce || collective == Collective::kBroadcast ||
         collective == Collective::kGather || collective == Collective::kScatter;
}

// Whether the call's input and output have the same shape, and so are usually one buffer.
constexpr bool is_in_place(Collective collective) {
  return collective == Collective::kAllReduce || collective == Collective::kReduce ||
         collective == Collective::kBroadcast || collective == Collective::kBarrier;
}

// Whether every rank knows the size of every part of the call. In the other collectives, a rank
// knows only the sizes of the parts that it sends or receives.
constexpr bool are_all_sizes_known(Collective collective) {
  return is_in_place(collective) || collective == Collective::kAllGather ||
         collective == Collective::kReduceScatter;
}

constexpr bool is_point_to_point(Collective collective) {
  return collective == Collective::kSend || collective == Collective::kRecv;
}

}  // namespace mycoll
