#pragma once

#include <pybind11/pybind11.h>

namespace mycoll::backend {

// Lets Python describe machines, and ask what the scheduler makes of them.
void define_planning(pybind11::module_& module);

}  // namespace mycoll::backend
