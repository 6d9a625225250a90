#include "net/secret.h"

#include <sys/random.h>

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace mycoll {
namespace {

// The state of SipHash-2-4, written from Aumasson and Bernstein's specification. This is all the
// cryptography that the engine needs, too little to justify depending on a library.
class SipState {
 public:
  explicit SipState(const Secret& key)
      : a_(key[0] ^ 0x736f6d6570736575),
        b_(key[1] ^ 0x646f72616e646f6d),
        c_(key[0] ^ 0x6c7967656e657261),
        d_(key[1] ^ 0x7465646279746573) {}

  void absorb(uint64_t word) {
    d_ ^= word;
    mix(2);
    a_ ^= word;
  }

  uint64_t finish() {
    c_ ^= 0xff;
    mix(4);
    return a_ ^ b_ ^ c_ ^ d_;
  }

 private:
  static void add_rotate_xor(uint64_t& sum, uint64_t& term, int bits) {
    sum += term;
    term = std::rotl(term, bits) ^ sum;
  }

  void mix(int rounds) {
    for (int round = 0; round < rounds; ++round) {
      add_rotate_xor(a_, b_, 13);
      add_rotate_xor(c_, d_, 16);
      a_ = std::rotl(a_, 32);
      add_rotate_xor(c_, b_, 17);
      add_rotate_xor(a_, d_, 21);
      c_ = std::rotl(c_, 32);
    }
  }

  uint64_t a_;
  uint64_t b_;
  uint64_t c_;
  uint64_t d_;
};

uint64_t little_endian(std::span<const std::byte> bytes) {
  uint64_t word = 0;
  for (size_t at = 0; at < bytes.size(); ++at) word |= static_cast<uint64_t>(bytes[at]) << (8 * at);
  return word;
}

}  // namespace

uint64_t random_word() {
  uint64_t word = 0;
  if (getrandom(&word, sizeof(word), 0) != sizeof(word)) throw_errno("getrandom");
  return word;
}

uint64_t keyed_hash(const Secret& secret, std::span<const std::byte> message) {
  SipState state(secret);
  const uint64_t length = message.size();
  for (; message.size() >= 8; message = message.subspan(8)) {
    state.absorb(little_endian(message.first(8)));
  }
  state.absorb(little_endian(message) | length << 56);
  return state.finish();
}

}  // namespace mycoll
