#pragma once

#include <cstdio>
#include <string>

#include "base/error.h"

namespace mycoll {

// One write per line, so that the lines of ranks sharing a terminal do not interleave.
template <class... Pieces>
void log_line(const Pieces&... pieces) {
  const std::string line = concat("mycoll: ", pieces..., '\n');
  std::fputs(line.c_str(), stderr);
}

}  // namespace mycoll
