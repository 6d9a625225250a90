#pragma once

#include "sched/cost/pricing.h"

namespace mycoll {

// The microseconds that a call takes when every lane of every rank runs its real plan, stage by
// stage: with the real slots and credits, and with messages queueing on the links that they share.
//
// The simulation's cost grows with the square of the number of ranks, but not with the call's size:
// it runs a few passes on each lane, and extrapolates from the later ones.
double simulate(const CallShape& call_shape, const Choice& choice, const ExecutorCaps& caps,
                const GroupTopology& topology);

}  // namespace mycoll
