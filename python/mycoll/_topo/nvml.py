"""Reads the GPUs' names, PCIe links and NVLinks from NVML, which does not initialise CUDA."""

import ctypes
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from mycoll._topo.driver import Library
from mycoll._topo.model import (
    MAX_NVLINKS,
    Gpu,
    NvLink,
    PcieLink,
    is_masked,
    parse_bus_id,
    printable,
)

LIBRARY = "libnvidia-ml.so.1"
TEXT_BYTES = 96
CAPABILITY_P2P = 0
REMOTE_SWITCH = 2
REMOTE_UNKNOWN = 0xFF

Handle = ctypes.c_void_p


class PciInfo(ctypes.Structure):
    _fields_ = (
        ("legacy_bus_id", ctypes.c_char * 16),
        ("domain", ctypes.c_uint),
        ("bus", ctypes.c_uint),
        ("device", ctypes.c_uint),
        ("device_id", ctypes.c_uint),
        ("subsystem_id", ctypes.c_uint),
        ("bus_id", ctypes.c_char * 32),
    )


class Card(NamedTuple):
    gpu: Gpu
    link: PcieLink


def find_cards(nvml: Library, other_gpus: Collection[str]) -> list[Card]:
    """Returns each GPU that NVML shows, with its PCIe link.

    `other_gpus` has the bus ids of GPUs that may be hidden from NVML, so that an NVLink to one of
    them is not mistaken for a link to an NVSwitch.
    """
    if not nvml.call("nvmlInit_v2"):
        return []
    try:
        handles = _handles_by_bus_id(nvml)
        gpus = {*handles, *other_gpus}
        return [_card(nvml, handle, bus_id, gpus) for bus_id, handle in handles.items()]
    finally:
        nvml.call("nvmlShutdown")  # NVML counts its users, so others in this process are safe.


def _handles_by_bus_id(nvml: Library) -> dict[str, Handle]:
    handles = {}
    for index in range(nvml.integer("nvmlDeviceGetCount_v2")):
        handle = Handle()
        if nvml.call("nvmlDeviceGetHandleByIndex_v2", index, ctypes.pointer(handle)) and (
            bus_id := _bus_id(nvml, "nvmlDeviceGetPciInfo_v3", handle)
        ):
            handles[bus_id] = handle
    return handles


def _card(nvml: Library, handle: Handle, bus_id: str, gpus: Collection[str]) -> Card:
    gpu = Gpu(
        bus_id,
        name=_text(nvml, "nvmlDeviceGetName", handle),
        sm=_sm(nvml, handle),
        uuid=_text(nvml, "nvmlDeviceGetUUID", handle),
        nvlinks=_nvlinks(nvml, handle, gpus),
    )
    generation = nvml.integer("nvmlDeviceGetMaxPcieLinkGeneration", handle)
    width = nvml.integer("nvmlDeviceGetMaxPcieLinkWidth", handle)
    return Card(gpu, PcieLink.plausible(generation, width))


def _nvlinks(nvml: Library, handle: Handle, gpus: Collection[str]) -> tuple[NvLink, ...]:
    counts: Counter[tuple[str, bool]] = Counter()
    for link in range(MAX_NVLINKS):  # The query fails for link numbers that the GPU lacks.
        if nvml.integer("nvmlDeviceGetNvLinkState", handle, link) and nvml.integer(
            "nvmlDeviceGetNvLinkCapability", handle, link, CAPABILITY_P2P, default=1
        ):
            target = _bus_id(nvml, "nvmlDeviceGetNvLinkRemotePciInfo_v2", handle, link)
            kind = nvml.integer(
                "nvmlDeviceGetNvLinkRemoteDeviceType", handle, link, default=REMOTE_UNKNOWN
            )
            to_switch = target not in gpus and kind in (REMOTE_SWITCH, REMOTE_UNKNOWN)
            counts[target, to_switch] += 1
    return tuple(NvLink(target, count, switch) for (target, switch), count in counts.items())


def _sm(nvml: Library, handle: Handle) -> int:
    major, minor = ctypes.c_int(), ctypes.c_int()
    results = ctypes.pointer(major), ctypes.pointer(minor)
    if not nvml.call("nvmlDeviceGetCudaComputeCapability", handle, *results):
        return 0
    return 10 * major.value + minor.value


def _text(nvml: Library, function: str, handle: Handle) -> str:
    buffer = ctypes.create_string_buffer(TEXT_BYTES)
    if not nvml.call(function, handle, buffer, TEXT_BYTES):
        return ""
    return printable(buffer.value.decode(errors="replace").strip())


def _bus_id(nvml: Library, function: str, *arguments: object) -> str:
    """Returns the bus id that an NVML function puts in a PciInfo; empty if missing or masked."""
    info = PciInfo()
    if not nvml.call(function, *arguments, ctypes.pointer(info)):
        return ""
    text = info.bus_id.decode(errors="replace")
    return "" if is_masked(text) else parse_bus_id(text) or ""
