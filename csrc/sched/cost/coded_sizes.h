#pragma once

#include "base/compression.h"

namespace mycoll {

// How much of a message is left after coding, by what it carries. Ranks must choose alike without
// seeing each other's data, so these are fixed values, typical of weights and gradients.
struct CodedSizes {
  double input = 1;    // One rank's own values.
  double result = 1;   // Finished sums, in the tensor's type.
  double partial = 1;  // Unfinished sums, as a share of their size in the wide type.

  static CodedSizes of(Dtype dtype, Compression mode);
};

}  // namespace mycoll
