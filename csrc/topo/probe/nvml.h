#pragma once

#include <functional>

#include "topo/probe/inventory.h"

namespace mycoll {

// Finds one of NVML's functions by its name. Returns null if the library or the function is absent.
using NvmlSymbols = std::function<void*(const char* name)>;

// The functions of the driver's libnvidia-ml.so.1.
NvmlSymbols installed_nvml();

// Adds the GPUs that NVML shows, with their names, PCIe links and NVLinks. Any of NVML's functions
// may be missing or fail, which only leaves its answer unknown. Does not initialise CUDA.
void add_gpus_from_nvml(const NvmlSymbols& symbols, Inventory& inventory);

}  // namespace mycoll
