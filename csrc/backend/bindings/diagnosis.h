// The engine's own view of its settings and of the network, for `mycoll doctor` and for the
// messages that Python logs.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace mycoll::backend {

void define_diagnosis(pybind11::module_& module);

}  // namespace mycoll::backend
