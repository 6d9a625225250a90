// The fold works on tiles that stay in the first-level cache.

#include "kernels/cpu/fold.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/layout/step.h"
#include "base/pairwise.h"
#include "kernels/arithmetic.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace mycoll {
namespace {

constexpr size_t kTileBytes = 2048;

template <class T>
T load(const std::byte* data, size_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(std::byte* data, size_t index, T value) {
  std::memcpy(data + index * sizeof(T), &value, sizeof(T));
}

// Turns flush-to-zero off for a scope. torch.set_flush_denormal() acts on one thread, whereas any
// thread of any rank may do a fold, and all must get the same bits.
class KeepDenormals {
 public:
  KeepDenormals() {
    if ((control_ & kFlushBits) != 0) set_control(control_ & ~kFlushBits);
  }
  ~KeepDenormals() {
    if ((control_ & kFlushBits) != 0) set_control(control_);
  }
  KeepDenormals(const KeepDenormals&) = delete;
  KeepDenormals& operator=(const KeepDenormals&) = delete;

 private:
#ifdef __x86_64__
  static constexpr uint64_t kFlushBits = _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON;
  static uint64_t control() { return _mm_getcsr(); }
  static void set_control(uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushBits = 1 << 24;  // FZ, in the register FPCR.
  static uint64_t control() {
    uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_control(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else  // torch flushes denormals on no other processor.
  static constexpr uint64_t kFlushBits = 0;
  static uint64_t control() { return 0; }
  static void set_control(uint64_t /*bits*/) {}
#endif

  uint64_t control_ = control();
};

// Converts arrays between the narrow and the wide type, for formats that have no conversion
// instructions of their own.
template <class Format>
struct Convert {
  using Narrow = typename Format::Narrow;
  using Wide = typename Format::Wide;
  static constexpr bool kElementwise = true;

  static void widen(const std::byte* from, Wide* to, size_t count) {
    for (size_t i = 0; i < count; ++i) to[i] = Format::widen(load<Narrow>(from, i));
  }
  static void narrow(const Wide* from, std::byte* to, size_t count) {
    for (size_t i = 0; i < count; ++i) store(to, i, Format::narrow(from[i]));
  }
};

template <class Format, Simd kSimd>
struct ConvertOn : Convert<Format> {};

#ifdef __x86_64__
template <Simd kSimd>
  requires(kSimd != Simd::kPortable)
struct ConvertOn<FormatOf<Dtype::kFloat16>, kSimd> {
  static constexpr bool kElementwise = false;
  static constexpr size_t kBatch = 8;

  [[MYCOLL_AVX2]] static void widen(const std::byte* from, float* to, size_t count) {
    size_t i = 0;
    for (; i + kBatch <= count; i += kBatch) {
      const __m128i codes = _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from + 2 * i));
      _mm256_storeu_ps(to + i, _mm256_cvtph_ps(codes));
    }
    Convert<Float16>::widen(from + 2 * i, to + i, count - i);
  }
  [[MYCOLL_AVX2]] static void narrow(const float* from, std::byte* to, size_t count) {
    size_t i = 0;
    for (; i + kBatch <= count; i += kBatch) {
      const __m128i codes = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i_u*>(to + 2 * i), codes);
    }
    Convert<Float16>::narrow(from + i, to + 2 * i, count - i);
  }
};
#endif

template <class Format, Simd kSimd>
class Folder {
 public:
  explicit Folder(const Fold& fold) : fold_(fold) {}

  void run() {
    const KeepDenormals keep_denormals;
    if (is_one_plain_pair()) return fold_pair();
    for (begin_ = 0; begin_ < fold_.count; begin_ += kTile) {
      count_ = std::min(kTile, fold_.count - begin_);
      add_up_tile();
      write();
    }
  }

 private:
  using Narrow = typename Format::Narrow;
  using Wide = typename Format::Wide;
  using Converter = ConvertOn<Format, kSimd>;
  static constexpr size_t kTile = kTileBytes / sizeof(Wide);
  using Tile = std::array<Wide, kTile>;

  [[nodiscard]] bool is_one_plain_pair() const {
    return fold_.sources.size() == 2 && std::ranges::all_of(fold_.sources, is_plain) &&
           !fold_.stays_partial && fold_.op != ReduceOp::kAvg;
  }

  // Folds two sources straight into the destination. Skips the tile buffer, so that loads from the
  // peer's core overlap the stores.
  void fold_pair() const {
    std::byte* to = fold_.destination;
    combine_pair(fold_.sources[0], fold_.sources[1], fold_.count,
                 [to](size_t i, Wide sum) { store(to, i, Format::narrow(sum)); });
  }

  // Combines the current tile of every source, and leaves the result in stack_[0].
  void add_up_tile() {
    const auto sources = static_cast<uint32_t>(fold_.sources.size());
    Tile* top = stack_.data();
    for (uint32_t index = 0; index < sources; ++index, ++top) {
      const bool is_pair = index % 2 == 0 && index + 1 < sources &&
                           is_plain(fold_.sources[index]) && is_plain(fold_.sources[index + 1]);
      if (is_pair) {
        combine_pair(fold_.sources[index], fold_.sources[index + 1], count_,
                     [top](size_t i, Wide sum) { (*top)[i] = sum; });
        ++index;
      } else {
        read(fold_.sources[index], top->data());
      }
      for (int left = sums_completed_by(index, sources) - (is_pair ? 1 : 0); left > 0; --left) {
        join(*--top);
      }
    }
  }

  static bool is_plain(const FoldSource& source) {
    return Converter::kElementwise && !source.partial && !source.scaled;
  }

  void read(const FoldSource& source, Wide* tile) const {
    const size_t count = count_;
    if (source.partial) {
      std::memcpy(tile, source.data + begin_ * sizeof(Wide), count * sizeof(Wide));
    } else {
      Converter::widen(source.data + begin_ * sizeof(Narrow), tile, count);
    }
    if constexpr (kIsScalable<Wide>) {
      if (!source.scaled) return;
      const auto factor = static_cast<Scalar<Wide>>(fold_.factor);
      for (size_t i = 0; i < count; ++i) tile[i] = scale(tile[i], factor);
    }
  }

  // Widens and combines two sources in one loop, and passes `put` each index and its result. Saves
  // two passes over the tile, compared with widening each source first.
  template <class Put>
  void combine_pair(const FoldSource& left, const FoldSource& right, size_t count,
                    const Put& put) const {
    const std::byte* a = left.data + begin_ * sizeof(Narrow);
    const std::byte* b = right.data + begin_ * sizeof(Narrow);
    with_operator<Format>(fold_.op, [&](auto combine) {
      for (size_t i = 0; i < count; ++i) {
        put(i, combine(Format::widen(load<Narrow>(a, i)), Format::widen(load<Narrow>(b, i))));
      }
    });
  }

  // Combines `sum`, a tile of stack_, with the tile above it, in place.
  void join(Tile& sum) const {
    const size_t count = count_;
    const Tile& right = (&sum)[1];
    with_operator<Format>(fold_.op, [&](auto combine) {
      for (size_t i = 0; i < count; ++i) sum[i] = combine(sum[i], right[i]);
    });
  }

  void write() {
    const size_t count = count_;
    Tile& sum = stack_[0];
    if (fold_.stays_partial) {
      std::memcpy(fold_.destination + begin_ * sizeof(Wide), sum.data(), count * sizeof(Wide));
      return;
    }
    if (fold_.op == ReduceOp::kAvg) {
      const int ranks = fold_.ranks;
      for (size_t i = 0; i < count; ++i) sum[i] = average(sum[i], ranks);
    }
    Converter::narrow(sum.data(), fold_.destination + begin_ * sizeof(Narrow), count);
  }

  const Fold& fold_;
  size_t begin_ = 0;
  size_t count_ = 0;
  alignas(64) std::array<Tile, std::bit_width(unsigned{kMaxRanks})> stack_;
};

template <class Format>
[[gnu::flatten]] void fold_portable(const Fold& fold) {
  Folder<Format, Simd::kPortable>(fold).run();
}

#ifdef __x86_64__
template <class Format>
[[gnu::flatten, MYCOLL_AVX2]] void fold_avx2(const Fold& fold) {
  Folder<Format, Simd::kAvx2>(fold).run();
}

template <class Format>
[[gnu::flatten, MYCOLL_AVX512]] void fold_avx512(const Fold& fold) {
  Folder<Format, Simd::kAvx512>(fold).run();
}
#endif

template <class Format>
FoldFunction entry_point([[maybe_unused]] Simd simd) {
#ifdef __x86_64__
  // Given AVX-512, GCC 12 fuses a complex product's multiply and add, whatever -ffp-contract says.
  if constexpr (!kIsComplex<typename Format::Wide>) {
    if (simd == Simd::kAvx512) return fold_avx512<Format>;
  }
  if (simd != Simd::kPortable) return fold_avx2<Format>;
#endif
  return fold_portable<Format>;
}

template <int... kDtypes>
constexpr auto entry_points(std::integer_sequence<int, kDtypes...> /*dtypes*/) {
  return std::array{entry_point<FormatOf<static_cast<Dtype>(kDtypes)>>...};
}

}  // namespace

FoldFunction fold_function(Dtype dtype, Simd simd) {
  static constexpr auto kByDtype = entry_points(std::make_integer_sequence<int, kFormatCount>{});
  return kByDtype.at(static_cast<size_t>(dtype))(simd);
}

}  // namespace mycoll
