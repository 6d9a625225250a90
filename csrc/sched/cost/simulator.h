#pragma once

#include "sched/cost/pricing.h"

namespace mycoll {

// The microseconds that a call takes when every lane of every rank runs its real plan, stage by
// stage: with the real slots and credits, and with messages queueing on the links that they share.
//
// Its work grows with the square of the group, but not with the size: after a few rounds of passes,
// the others are taken to go as the last did.
double simulate(const CallShape& call_shape, const Choice& choice, const ExecutorCaps& caps,
                const GroupTopology& topology);

}  // namespace mycoll
