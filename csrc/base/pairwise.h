// The order in which a step combines its sources: n of them are split after the largest power of
// two below n, and each side is combined recursively. So five give ((a + b) + (c + d)) + e.
//
// Sources are taken one at a time, with a stack of the sums that still lack their right-hand side.
#pragma once

#include <cstdint>

#include "base/portable.h"

namespace mycoll {

// How many sums come off the stack to join term number `index` of `count`. The stack holds one for
// each bit of `index`, and a term completes those of the trailing ones, as in binary counting.
MYCOLL_HOST_DEVICE constexpr int sums_completed_by(uint32_t index, uint32_t count) {
  int sums = 0;
  for (uint32_t bits = index + 1 == count ? index : index & ~(index + 1); bits != 0;
       bits &= bits - 1) {
    ++sums;
  }
  return sums;
}

}  // namespace mycoll
