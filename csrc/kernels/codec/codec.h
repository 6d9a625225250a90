// The codec, written once for CPUs and GPUs.
//
// A block is first transformed so that many of its bits are zero: losslessly by Exponents, or by
// the Quantiser. It is then transposed into 32 bit planes of 32 words. A plane that is all zero is
// left out, a sparse one loses its zero words, and a dense one is sent as it is. That one rule
// removes the exponents' upper bits, unused mantissa bits (as in a float32 gradient under autocast,
// or a sum of a few bfloat16 values), and signs that are all positive.
//
// A coded slice is a sequence of words: a BlockEntry for each block, and then the blocks' data in
// any order, so that warps can work on blocks independently. A block's data is its DensePlanes, its
// scales if it is quantised, a mask of the words kept for each sparse plane, and then those words.
#pragma once

#include <type_traits>

#include "kernels/codec/exponents.h"
#include "kernels/codec/quantiser.h"

namespace mycoll::codec {

// Stands in for the tensor's format where no lossy mode is possible.
struct Exact {};

// The `Tensor` argument of BlockCodec, for a tensor of this format.
template <class Format>
using LossyFormat =
    std::conditional_t<std::is_base_of_v<Float16, Format> || std::is_base_of_v<Bfloat16, Format> ||
                           std::is_base_of_v<Native<float>, Format>,
                       Format, Exact>;

template <class Tensor>
inline constexpr bool kMayLose = !std::is_same_v<Tensor, Exact>;
// Whether a lossy mode may meet partials that are wider than the tensor's values.
template <class Tensor>
inline constexpr bool kIsWidened = kMayLose<Tensor> && !std::is_base_of_v<Native<float>, Tensor>;

struct BlockEntry {
  static constexpr uint32_t kWords = 3;
  static constexpr uint32_t kColumns = (1U << kWords) - 1;
  static constexpr uint32_t kOffsetBits = 20;

  uint32_t dense_planes;
  uint32_t sparse_planes;
  uint32_t offset : kOffsetBits;  // Of the block's data, in words from the start of the slice.
  uint32_t largest_exponent : 11;
  uint32_t is_quantised : 1;
};

// Where a block's dense planes lie. They begin at the first multiple of 128 bytes within their
// area, and the last one wraps round to its start. All others thus fill whole cache lines, without
// any padding: a GPU moves partial lines over PCIe several times more slowly.
struct DensePlanes {
  MYCOLL_HOST_DEVICE explicit DensePlanes(const BlockEntry& entry)
      : words(count_bits(entry.dense_planes) * kRowWords),
        next((kRowWords - entry.offset % kRowWords) % kRowWords) {}

  // Returns the word of the area at which the next plane starts.
  MYCOLL_HOST_DEVICE uint32_t take() { return (next += kRowWords) - kRowWords; }

  uint32_t words;
  uint32_t next;
};

// The words that a slice's blocks have taken so far, which decides when to give up coding it.
// Adding a block is one addition to `tally`, so that warps can share it by an atomic operation.
struct Usage {
  uint32_t tally;

  MYCOLL_HOST_DEVICE static Usage of_directory(uint32_t plain_bytes) {
    return {ceil_div(plain_bytes, kCodedBlockBytes) * BlockEntry::kWords};
  }
  MYCOLL_HOST_DEVICE static Usage of_block(uint32_t words) {
    return {1U << BlockEntry::kOffsetBits | words};
  }

  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t words() const {
    return tally & ((1U << BlockEntry::kOffsetBits) - 1);
  }
  // Whether the slice may still shrink by a sixteenth. A few blocks suffice to tell that it will
  // not, so data that does not compress costs little time.
  [[nodiscard]] MYCOLL_HOST_DEVICE bool is_promising(uint32_t plain_bytes) const {
    constexpr uint32_t kTrialBlocks = 3;
    const auto shrunk = [](uint32_t plain) { return plain - plain / 16; };
    const uint32_t blocks = larger_of(tally >> BlockEntry::kOffsetBits, kTrialBlocks);
    return words() <= shrunk(plain_bytes / kWordBytes) &&
           words() <= of_directory(plain_bytes).words() + shrunk(blocks * kBlockWords);
  }
};

// Codes block number `index` of a slice of `bytes` plain bytes. All threads of the team make each
// call together, and get the same result.
template <class Team, class Tensor>
class BlockCodec {
 public:
  MYCOLL_HOST_DEVICE BlockCodec(const SliceFormat& format, uint32_t bytes, uint32_t index)
      : format_(format), exponents_(format), bytes_(bytes), index_(index) {}

  // Writes the block's entry and data. `add(usage)` adds to the slice's Usage, which starts as that
  // of the directory, and returns the sum. Returns false if coding the slice should be given up.
  // Writes no further into `coded` than the slice's plain size.
  template <class Add>
  MYCOLL_HOST_DEVICE bool encode(const std::byte* plain, std::byte* coded, const Add& add) {
    Team::load(plain + index_ * kCodedBlockBytes, own_bytes(), block_);
    narrow();
    BlockEntry entry{};
    Row<Team> scales = {};
    entry.largest_exponent = exponents_.largest_in<Team>(block_);
    entry.is_quantised = try_quantise(entry.largest_exponent, scales);
    if (!entry.is_quantised) exponents_.subtract_from<Team>(entry.largest_exponent, block_);
    transpose<Team>(block_);

    Row<Team> kept = {};
    const uint32_t words = choose_words(entry, kept) + (entry.is_quantised ? kScaleWords : 0);
    const Usage usage = add(Usage::of_block(words));
    if (!usage.is_promising(bytes_)) return false;
    entry.offset = usage.words() - words;
    write(entry, scales, kept, coded);
    return true;
  }

  // Restores the block. Returns false if the coded slice is malformed. Whatever it holds, this
  // reads only its `coded_bytes`, and writes only the block's own place in `plain`.
  MYCOLL_HOST_DEVICE bool decode(const std::byte* coded, uint32_t coded_bytes, std::byte* plain) {
    Reader reader{coded, coded_bytes / kWordBytes, index_ * BlockEntry::kWords};
    Row<Team> words;
    reader.read(BlockEntry::kColumns, words);
    const uint32_t fields[] = {Team::word_of(words, 0), Team::word_of(words, 1),
                               Team::word_of(words, 2)};
    const auto entry = bits_as<BlockEntry>(fields);

    Row<Team> scales;
    Row<Team> kept;
    DensePlanes dense(entry);
    reader.at = entry.offset + dense.words;
    reader.read(entry.is_quantised ? kScaleColumns : 0, scales);
    reader.read(entry.sparse_planes, kept);
    if (reader.has_overrun) return false;
    MYCOLL_UNROLL_ROWS
    for (uint32_t plane = 0; plane < kRows; ++plane) {
      if ((entry.dense_planes >> plane & 1) != 0) {
        Team::load_wrapped(coded + entry.offset * kWordBytes, dense.words, dense.take(),
                           block_[plane]);
      } else {
        reader.read(Team::word_of(kept, plane), block_[plane]);
      }
    }
    if (reader.has_overrun || (entry.is_quantised && !may_quantise())) return false;

    transpose<Team>(block_);
    if (entry.is_quantised) {
      restore(scales);
    } else {
      exponents_.subtract_from<Team>(entry.largest_exponent, block_);
    }
    Team::store(block_, plain + index_ * kCodedBlockBytes, own_bytes());
    return true;
  }

  // Replaces the block's values by those that quantising them would deliver.
  MYCOLL_HOST_DEVICE void quantise_in_place(std::byte* plain) {
    Team::load(plain + index_ * kCodedBlockBytes, own_bytes(), block_);
    Row<Team> scales = {};
    if (!try_quantise(exponents_.largest_in<Team>(block_), scales)) return;
    restore(scales);
    Team::store(block_, plain + index_ * kCodedBlockBytes, own_bytes());
  }

 private:
  // Reads packed words from a coded slice, and zeros instead of any that lie beyond its end.
  struct Reader {
    const std::byte* coded;
    uint32_t end;
    uint32_t at;
    bool has_overrun = false;

    MYCOLL_HOST_DEVICE void read(uint32_t columns, Row<Team>& row) {
      const uint32_t count = count_bits(columns);
      has_overrun |= at + count > end;
      Team::unpack(coded + (has_overrun ? 0 : at * kWordBytes), has_overrun ? 0 : columns, row);
      at += count;
    }
  };

  [[nodiscard]] MYCOLL_HOST_DEVICE uint32_t own_bytes() const {
    const uint32_t rest = bytes_ - index_ * kCodedBlockBytes;
    return rest < kCodedBlockBytes ? rest : kCodedBlockBytes;
  }

  [[nodiscard]] MYCOLL_HOST_DEVICE bool may_quantise() const {
    return kMayLose<Tensor> && quantises(format_.mode);
  }

  // Calls `action` with the Quantiser for the slice's values.
  template <class Action>
  MYCOLL_HOST_DEVICE void with_quantiser([[maybe_unused]] const Action& action) const {
    if constexpr (kIsWidened<Tensor>) {
      if (format_.partial) return action(Quantiser<Team, Native<float>>());
    }
    if constexpr (kMayLose<Tensor>) action(Quantiser<Team, Tensor>());
  }

  // Leaves a block exact if it holds an infinity or a NaN, on which loss scaling relies, or a value
  // in or above the highest binade of the tensor's type, which could round up to infinity.
  MYCOLL_HOST_DEVICE bool try_quantise(uint32_t largest_exponent, Row<Team>& scales) {
    constexpr uint32_t kFloat16LimitAsPartial = 127 + 15;
    const uint32_t limit = format_.partial && format_.dtype == Dtype::kFloat16
                               ? kFloat16LimitAsPartial
                               : exponents_.all_ones() - 1;
    if (!may_quantise() || largest_exponent >= limit) return false;
    with_quantiser([&](auto quantiser) {
      quantiser.quantise(block_, scales, format_.mode, format_.seed + index_ * kBlockWords);
    });
    return true;
  }

  MYCOLL_HOST_DEVICE void restore(const Row<Team>& scales) {
    with_quantiser([&](auto quantiser) { quantiser.restore(block_, scales); });
  }

  // For Compression::kNarrow, rounds partials to the tensor's type. They stay wide, since the
  // planes that have become zero are left out anyway.
  MYCOLL_HOST_DEVICE void narrow() {
    if constexpr (kIsWidened<Tensor>) {
      if (format_.mode != Compression::kNarrow) return;
      MYCOLL_UNROLL_ROWS
      for (Row<Team>& row : block_) {
        for (uint32_t& word : row) {
          word = bits_as<uint32_t>(Tensor::widen(Tensor::narrow(bits_as<float>(word))));
        }
      }
    }
  }

  // Classifies the planes in `entry`, and sets word p of `kept` to the mask of plane p's nonzero
  // words. Returns how many words the planes and their masks take.
  MYCOLL_HOST_DEVICE uint32_t choose_words(BlockEntry& entry, Row<Team>& kept) const {
    uint32_t words = 0;
    MYCOLL_UNROLL_ROWS
    for (uint32_t plane = 0; plane < kRows; ++plane) {
      const uint32_t nonzero = Team::nonzero_columns(block_[plane]);
      const uint32_t words_if_sparse = count_bits(nonzero) + (nonzero != 0 ? 1 : 0);
      const bool is_dense = words_if_sparse >= kRowWords;
      entry.dense_planes |= uint32_t{is_dense} << plane;
      entry.sparse_planes |= uint32_t{!is_dense && nonzero != 0} << plane;
      Team::set_word(kept, plane, nonzero);
      words += is_dense ? kRowWords : words_if_sparse;
    }
    return words;
  }

  MYCOLL_HOST_DEVICE void write(const BlockEntry& entry, const Row<Team>& scales,
                                const Row<Team>& kept, std::byte* coded) const {
    uint32_t fields[BlockEntry::kWords];
    static_assert(sizeof(fields) == sizeof(entry));
    memcpy(fields, &entry, sizeof(entry));
    Row<Team> words = {};
    for (uint32_t at = 0; at < BlockEntry::kWords; ++at) Team::set_word(words, at, fields[at]);
    Team::pack(words, BlockEntry::kColumns, coded + index_ * sizeof(entry));

    DensePlanes dense(entry);
    std::byte* const area = coded + entry.offset * kWordBytes;
    std::byte* to = area + dense.words * kWordBytes;
    const auto append = [&](const Row<Team>& row, uint32_t columns) {
      Team::pack(row, columns, to);
      to += count_bits(columns) * kWordBytes;
    };
    append(scales, entry.is_quantised ? kScaleColumns : 0);
    append(kept, entry.sparse_planes);
    MYCOLL_UNROLL_ROWS
    for (uint32_t plane = 0; plane < kRows; ++plane) {
      if ((entry.dense_planes >> plane & 1) != 0) {
        Team::store_wrapped(block_[plane], area, dense.words, dense.take());
      } else if ((entry.sparse_planes >> plane & 1) != 0) {
        append(block_[plane], Team::word_of(kept, plane));
      }
    }
  }

  SliceFormat format_;
  Exponents exponents_;
  uint32_t bytes_;
  uint32_t index_;
  alignas(sizeof(Row<Team>)) Block<Team> block_;
};

}  // namespace mycoll::codec
