#pragma once

#include <pybind11/pybind11.h>

namespace mycoll::backend {

// Adds the functions that read a group's call history, its statistics, and the ranks that its fault
// is blamed on.
void define_observing(pybind11::module_& module);

}  // namespace mycoll::backend
