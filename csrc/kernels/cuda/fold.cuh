// The GPU's inner loops. Each call handles one tile: kUnroll packs for each thread of a warp,
// starting at the thread's pack `first` and stopping short of pack `end`.
#pragma once

#include <type_traits>

#include "base/pairwise.h"
#include "kernels/arithmetic.h"
#include "kernels/cuda/access.cuh"

namespace mycoll::device {

template <int kUnroll, class Body>
__device__ __forceinline__ void for_packs(uint32_t first, uint32_t end, const Body& body) {
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    if (first + i * kWarpSize < end) body(i, first + i * kWarpSize);
  }
}

// Writes a tile to every destination of the task.
template <class Access, int kUnroll>
__device__ __forceinline__ void put_everywhere(const Task& task, uint32_t first, uint32_t end,
                                               const Pack (&packs)[kUnroll]) {
#pragma unroll 1
  for (uint32_t destination = 0; destination < task.destinations; ++destination) {
    const Port port = task.ports[task.sources + destination];
    for_packs<kUnroll>(first, end,
                       [&](int i, uint32_t index) { Access::put(task, port, index, packs[i]); });
  }
}

template <class Access, int kUnroll>
__device__ __forceinline__ void copy_tile(const Task& task, uint32_t first, uint32_t end) {
  const Port source = task.ports[0];
  typename Access::Fetched fetched[kUnroll] = {};
  Pack packs[kUnroll] = {};
  for_packs<kUnroll>(
      first, end, [&](int i, uint32_t index) { fetched[i] = Access::fetch(task, source, index); });
  for_packs<kUnroll>(first, end, [&](int i, uint32_t index) {
    packs[i] = Access::take(task, source, index, fetched[i]);
  });
  put_everywhere<Access>(task, first, end, packs);
}

// Whether narrow_pair() is available for the format. From Ampere on, one fast instruction rounds
// two floats to 16 bits, whereas the instruction for a single float is slow.
template <class Format>
inline constexpr bool kNarrowsPairs =
#if __CUDA_ARCH__ >= 800
    std::is_base_of_v<Float16, Format> || std::is_base_of_v<Bfloat16, Format>;
#else
    false;
#endif

__device__ __forceinline__ uint32_t narrow_pair(Float16 /*format*/, float low, float high) {
  uint32_t codes;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(codes) : "f"(low), "f"(high));
  return codes;
}

__device__ __forceinline__ uint32_t narrow_pair(Bfloat16 /*format*/, float low, float high) {
  uint32_t codes;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(codes) : "f"(low), "f"(high));
  return codes;
}

// Holds the elements of kPacks packs in the wide type, while they are being reduced.
template <class Format, int kPacks>
class Accumulator {
 public:
  using Narrow = typename Format::Narrow;
  using Wide = typename Format::Wide;
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the two are often the same type.
  static constexpr int kWidening = sizeof(Wide) / sizeof(Narrow);

  __device__ __forceinline__ void set_narrow(int pack, Pack bits) {
    Wide* values = values_ + pack * kPerPack;
    // Twice as fast as going through Elements.
    if constexpr (std::is_base_of_v<Bfloat16, Format>) {
      const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
      for (int i = 0; i < kPerPack; ++i)
        values[i] = bits_as<float>(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000);
    } else {
      const auto elements = bits_as<Elements<Narrow>>(bits);
#pragma unroll
      for (int i = 0; i < kPerPack; ++i) values[i] = Format::widen(elements.at[i]);
    }
  }
  __device__ __forceinline__ Pack narrow(int pack) const {
    const Wide* values = values_ + pack * kPerPack;
    if constexpr (kNarrowsPairs<Format>) {
      return {
          narrow_pair(Format(), values[0], values[1]), narrow_pair(Format(), values[2], values[3]),
          narrow_pair(Format(), values[4], values[5]), narrow_pair(Format(), values[6], values[7])};
    } else {
      Elements<Narrow> elements;
#pragma unroll
      for (int i = 0; i < kPerPack; ++i) elements.at[i] = Format::narrow(values[i]);
      return bits_as<Pack>(elements);
    }
  }

  // set_wide() and wide() move the elements without conversion. Their `pack` counts packs of wide
  // elements, of which there are kWidening times as many as narrow ones.
  __device__ __forceinline__ void set_wide(int pack, Pack bits) {
    memcpy(values_ + pack * (kPerPack / kWidening), &bits, kPackBytes);
  }
  __device__ __forceinline__ Pack wide(int pack) const {
    Pack bits;
    memcpy(&bits, values_ + pack * (kPerPack / kWidening), kPackBytes);
    return bits;
  }

  __device__ __forceinline__ void scale_if(bool wanted, const LaunchHeader& launch) {
    if (!wanted) return;
    const Scalar<Wide> factor = factor_of(launch);
#pragma unroll
    for (Wide& value : values_) value = scale(value, factor);
  }

  __device__ __forceinline__ static Scalar<Wide> factor_of(const LaunchHeader& launch) {
    if (launch.factor_address == nullptr) return static_cast<Scalar<Wide>>(launch.factor);
    if constexpr (!kIsComplex<Wide>) {
      if (launch.is_factor_narrow) {
        return Format::widen(*static_cast<const typename Format::Narrow*>(launch.factor_address));
      }
    }
    return *static_cast<const Scalar<Wide>*>(launch.factor_address);
  }

  template <class Operator>
  __device__ __forceinline__ void absorb(const Accumulator& term, Operator combine) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values_[i] = combine(values_[i], term.values_[i]);
  }
  __device__ __forceinline__ void absorb(const Accumulator& term, ReduceOp op) {
    with_operator<Format>(op, [&](auto combine) { absorb(term, combine); });
  }

  // Completes a reduction: divides by the number of ranks for AVG, and does nothing for other ops.
  __device__ __forceinline__ void finish(const LaunchHeader& launch) {
    if (launch.op != ReduceOp::kAvg) return;
    if constexpr (std::is_same_v<Wide, float>) {
      // For a power of two, multiplying by the reciprocal gives the same bits as dividing, and is
      // far faster.
      if ((launch.ranks & (launch.ranks - 1)) == 0) {
        const float share = __frcp_rn(launch.ranks);
#pragma unroll
        for (float& value : values_) value *= share;
        return;
      }
    }
#pragma unroll
    for (Wide& value : values_) value = average(value, launch.ranks);
  }

 private:
  static constexpr int kPerPack = kPackBytes / sizeof(Narrow);
  static constexpr int kCount = kPacks * kPerPack;

  template <class T>
  struct Elements {
    T at[kPerPack];
  };

  Wide values_[kCount];
};

// How many times wider than its elements a format's partial sums are. A kernel that only copies has
// the format `void`.
template <class Format>
__device__ constexpr int widening_of() {
  if constexpr (std::is_void_v<Format>) {
    return 1;
  } else {
    return Accumulator<Format, 1>::kWidening;
  }
}

// Combines the terms from kFirst up to kFirst + kWidth, or up to `count` if that is less, in
// pairwise order. `pack_of(term)` returns a pack that is already in registers.
template <class Format, uint32_t kWidth, uint32_t kFirst = 0, class PackOf, class Operator>
__device__ __forceinline__ Accumulator<Format, 1> sum_of_packs(uint32_t count,
                                                               const PackOf& pack_of,
                                                               Operator combine) {
  Accumulator<Format, 1> sum;
  if constexpr (kWidth == 1) {
    sum.set_narrow(0, pack_of(kFirst));
  } else {
    constexpr uint32_t kHalf = kWidth / 2;
    sum = sum_of_packs<Format, kHalf, kFirst>(count, pack_of, combine);
    // With kFirst == 0 the right half is never empty: `count` exceeds half of the kernel's compiled
    // size, or a kernel for fewer ranks would have been picked.
    if (kFirst == 0 || kFirst + kHalf < count) {
      sum.absorb(sum_of_packs<Format, kHalf, kFirst + kHalf>(count, pack_of, combine), combine);
    }
  }
  return sum;
}

template <uint32_t kCount, class Body>
__device__ __forceinline__ void unrolled(const Body& body) {
#pragma unroll
  for (uint32_t i = 0; i < kCount; ++i) body(i);
}

// Folds kPacks columns of `count` packs each, where `pack_of(term, column)` is in a register.
template <class Format, uint32_t kMostTerms, uint32_t kPacks, class PackOf>
__device__ __forceinline__ void fold_packs(const LaunchHeader& launch, uint32_t count,
                                           const PackOf& pack_of, Pack (&results)[kPacks]) {
  const auto fold_with = [&](auto combine, bool averages) {
    unrolled<kPacks>([&](uint32_t column) {
      const auto term = [&](uint32_t index) { return pack_of(index, column); };
      auto sum = sum_of_packs<Format, kMostTerms>(count, term, combine);
      if (averages) sum.finish(launch);
      results[column] = sum.narrow(0);
    });
  };
  if (launch.op == ReduceOp::kAvg) return fold_with(Add{}, true);
  with_operator<Format>(launch.op, [&](auto combine) { fold_with(combine, false); });
}

// The most unfinished sums that add_pairwise() keeps below the top of its stack, in a step that
// names every peer.
inline constexpr int kMostSpills = 4;
static_assert(kMaxLaunchPeers + 1 < (4 << kMostSpills) - 1);

// Adds term number `index` of `count` to `sum`, which is the top of a pairwise stack. The rest of
// the stack lies below `spill`, in local memory, and is not touched for up to three terms.
template <class Sum>
__device__ __forceinline__ void add_pairwise(Sum& sum, Sum*& spill, Sum term, uint32_t index,
                                             uint32_t count, ReduceOp op) {
  int sums = index == 0 ? 0 : sums_completed_by(index, count);
  if (sums == 0) {
    if (index > 0) *spill++ = sum;
    sum = term;
    return;
  }
#pragma unroll 1
  while (true) {
    sum.absorb(term, op);
    if (--sums == 0) return;
    term = sum;
    sum = *--spill;
  }
}

// Reduces one tile of the task's sources into all its destinations. Every port must hold elements
// of the tensor's own size, so no widened partial sums.
template <class Format, class Access, int kUnroll>
__device__ __forceinline__ void fold_tile(const Task& task, uint32_t first, uint32_t end) {
  using Sum = Accumulator<Format, kUnroll>;
  // Sources are fetched in batches, or each would cost a full memory latency.
  constexpr uint32_t kBatch = 4;
  const ReduceOp op = task.launch.op;
  Sum sum{};
  Sum stack[kMostSpills - 2];  // A batch is two levels of the tree.
  Sum* spill = stack;
#pragma unroll 1
  for (uint32_t base = 0; base < task.sources; base += kBatch) {
    typename Access::Fetched fetched[kBatch][kUnroll] = {};
#pragma unroll
    for (uint32_t s = 0; s < kBatch; ++s) {
      if (base + s >= task.sources) break;
      const Port port = task.ports[base + s];
      for_packs<kUnroll>(first, end, [&](int i, uint32_t index) {
        fetched[s][i] = Access::fetch(task, port, index);
      });
    }
    const auto term = [&](uint32_t s) {
      const Port port = task.ports[base + s];
      Sum widened;
#pragma unroll
      for (int i = 0; i < kUnroll; ++i) {
        widened.set_narrow(i, Access::take(task, port, first + i * kWarpSize, fetched[s][i]));
      }
      widened.scale_if(port.scaled, task.launch);
      return widened;
    };
    Sum batch = term(0);
    if (base + 1 < task.sources) batch.absorb(term(1), op);
    if (base + 2 < task.sources) {
      Sum right = term(2);
      if (base + 3 < task.sources) right.absorb(term(3), op);
      batch.absorb(right, op);
    }
    add_pairwise(sum, spill, batch, base / kBatch, ceil_div(task.sources, kBatch), op);
  }
  if (!task.ports[task.sources].partial) sum.finish(task.launch);
  Pack packs[kUnroll];
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) packs[i] = sum.narrow(i);
  put_everywhere<Access>(task, first, end, packs);
}

// Where a slot of partial sums has wide pack `i` of those that narrow pack `index` grows into. They
// lie 32 packs apart, so that a warp's accesses coalesce.
template <int kWidening>
__device__ __forceinline__ uint32_t wide_pack_index(uint32_t index, uint32_t i) {
  return (index / kWarpSize * kWidening + i) * kWarpSize + index % kWarpSize;
}

// Reduces one pack for each thread, in any step by Simple or LL: ports may be unaligned or hold
// widened partial sums, which are only ever in slots.
template <class Format, class Access>
__device__ __forceinline__ void fold_any_pack(const Task& task, uint32_t index) {
  using Sum = Accumulator<Format, 1>;
  const auto wide_index = [&](int i) { return wide_pack_index<Sum::kWidening>(index, i); };

  Sum sum{};
  Sum stack[kMostSpills];
  Sum* spill = stack;
#pragma unroll 1
  for (uint32_t source = 0; source < task.sources; ++source) {
    const Port port = task.ports[source];
    Sum term;
    if (port.partial) {
#pragma unroll
      for (int i = 0; i < Sum::kWidening; ++i)
        term.set_wide(i, Access::load_wide(task, port, wide_index(i)));
    } else {
      term.set_narrow(0, Access::take(task, port, index, Access::fetch(task, port, index)));
    }
    term.scale_if(port.scaled, task.launch);
    add_pairwise(sum, spill, term, source, task.sources, task.launch.op);
  }

  if (!task.ports[task.sources].partial) {
    sum.finish(task.launch);
    const Pack packs[1] = {sum.narrow(0)};
    return put_everywhere<Access>(task, index, index + 1, packs);
  }
#pragma unroll 1
  for (uint32_t destination = 0; destination < task.destinations; ++destination) {
    const Port port = task.ports[task.sources + destination];
#pragma unroll
    for (int i = 0; i < Sum::kWidening; ++i)
      Access::store_wide(task, port, wide_index(i), sum.wide(i));
  }
}

}  // namespace mycoll::device
