"""Asks the CUDA driver which GPUs are visible, and under which device indices.

Asking initialises CUDA, which breaks it in processes forked later, so only the command line does.
"""

import ctypes
from typing import Any

SUCCESS = 0


def visible_gpus(cuda: Any = None) -> dict[str, int]:
    """Returns CUDA's device index for each visible GPU, by bus id as the driver spells it.

    MIG instances share the bus id of their GPU, which gets the lowest of their indices.
    """
    try:
        cuda = cuda or ctypes.CDLL("libcuda.so.1")
    except OSError:
        return {}
    count = ctypes.c_int()
    if cuda.cuInit(0) != SUCCESS or cuda.cuDeviceGetCount(ctypes.pointer(count)) != SUCCESS:
        return {}
    indices: dict[str, int] = {}
    for index in range(count.value):
        device, bus_id = ctypes.c_int(), ctypes.create_string_buffer(32)
        if (
            cuda.cuDeviceGet(ctypes.pointer(device), index) == SUCCESS
            and cuda.cuDeviceGetPCIBusId(bus_id, len(bus_id), device) == SUCCESS
        ):
            indices.setdefault(bus_id.value.decode(errors="replace"), index)
    return indices
