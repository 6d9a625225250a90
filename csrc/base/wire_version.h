#pragma once

namespace mycoll {

// Ranks with different wire versions refuse each other. The build computes it as a digest of all
// sources in csrc/, so a change to anything that ranks exchange or must agree on changes it too.
int wire_version();

}  // namespace mycoll
