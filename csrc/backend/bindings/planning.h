#pragma once

#include <pybind11/pybind11.h>

#include <memory>

#include "topo/machine.h"

namespace mycoll::backend {

// As Python has last described it.
std::shared_ptr<const Machine> this_machine();

// Lets Python describe machines, and ask what the scheduler makes of them.
void define_planning(pybind11::module_& module);

}  // namespace mycoll::backend
