#pragma once

#include "sched/plan.h"

namespace mycoll {

Plan plan_one_shot(const PlanRequest& self);

// These are only for the calls that has_form() says they have a form of.
Plan plan_two_shot(const PlanRequest& self);
Plan plan_ring(const PlanRequest& request);
Plan plan_tree(const PlanRequest& self);
Plan plan_hierarchical(const PlanRequest& self);

}  // namespace mycoll
