#pragma once

#include <pybind11/pybind11.h>

namespace mycoll::backend {

// Lets Python read a group's history, its statistics, and whom its fault is blamed on.
void define_observing(pybind11::module_& module);

}  // namespace mycoll::backend
