#pragma once

#include <pybind11/pybind11.h>

namespace mycoll::backend {

// Adds the probe and the reader of topology files to the Python module.
void define_topology(pybind11::module_& module);

}  // namespace mycoll::backend
