#pragma once

#include <optional>

#include "sched/plan.h"

namespace mycoll {

Plan plan_one_shot(const PlanRequest& self);

// These need two ranks or more, and return nothing for a collective that they have no form of.
std::optional<Plan> plan_two_shot(const PlanRequest& self);
std::optional<Plan> plan_ring(const PlanRequest& self);

}  // namespace mycoll
