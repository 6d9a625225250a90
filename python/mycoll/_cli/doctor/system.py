"""Reads facts from the kernel, the driver and the engine."""

import ctypes
import os
import resource
import socket
from pathlib import Path

import torch

from mycoll._cli.doctor.facts import (
    Build,
    Driver,
    Gpu,
    GpuDirect,
    GpuStorage,
    Interface,
    Limits,
    Rdma,
    RdmaPort,
    Settings,
)
from mycoll._topo.probe import this_machine
from mycoll._topo.survey import survey
from mycoll._torch import loader
from mycoll._weights import cufile

NVIDIA = "0x10de"
DISPLAY_CLASS = "0x03"
MPS_ENABLED_ATTRIBUTE = 133
CAP_IPC_LOCK = 14
SYSFS = Path("/sys")


def read_build() -> Build:
    adapter = loader.load()
    has_cuda, has_verbs = adapter.is_built_with_cuda(), adapter.is_built_with_verbs()
    return Build(str(torch.__version__), has_cuda, has_verbs, adapter.simd())


def read_settings() -> Settings:
    return Settings(**loader.load().read_settings())


def read_host(settings: Settings) -> tuple[str, str]:
    """Returns a string that identifies this host, and the name to show for it.

    The identity is only a guess, for the case that no group can be made to ask the engine. It
    includes the name, because clones of a virtual machine can share a boot id.
    """
    name = socket.gethostname() + (f"/{settings.host_id}" if settings.host_id else "")
    boot = _text_of(Path("/proc/sys/kernel/random/boot_id"))
    network = Path("/proc/self/ns/net")
    return f"{name} {boot} {network.stat().st_ino if network.exists() else ''}", name


def read_driver(sysfs: Path = SYSFS) -> Driver:
    cards = sum(
        _text_of(device / "vendor") == NVIDIA
        and _text_of(device / "class").startswith(DISPLAY_CLASS)
        for device in sysfs.glob("bus/pci/devices/*")
    )
    torch_cuda = None
    if torch.version.cuda:
        major, minor = torch.version.cuda.split(".")[:2]
        torch_cuda = int(major), int(minor)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Driver(cards, [], None, torch_cuda, None, visible)

    version = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    cuda = version.value // 1000, version.value % 1000 // 10
    if status := library.cuInit(0):
        name = ctypes.c_char_p()
        library.cuGetErrorName(status, ctypes.byref(name))
        error = name.value.decode() if name.value else f"error {status}"
        return Driver(cards, [], cuda, torch_cuda, error, visible)
    return Driver(cards, _read_gpus(library), cuda, torch_cuda, None, visible)


def _read_gpus(library: ctypes.CDLL) -> list[Gpu]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cards = [torch.cuda.get_device_properties(index) for index in range(count)]
    bus_ids = [
        f"{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}.0"
        for card in cards
    ]
    wiring = _read_wiring() if count > 1 else {}
    gpus = []
    for index, card in enumerate(cards):
        peers = [
            bus_id
            for other, bus_id in enumerate(bus_ids)
            if other != index and torch.cuda.can_device_access_peer(index, other)
        ]
        bus_id, has_mps = bus_ids[index], _has_mps(library, index)
        gpus.append(Gpu(card.name, str(card.uuid), bus_id, has_mps, peers, wiring.get(bus_id, {})))
    return gpus


def _read_wiring() -> dict[str, dict[str, str]]:
    """Describes the path between each two GPUs, keyed by their bus ids.

    The description includes the nominal bandwidth, since links are compared by it and only those
    that should be equally fast may match.
    """
    machine = this_machine()
    return {
        gpu.bus_id: {
            other.bus_id: f"{path.kind} at {path.gigabytes_per_second:g} GB/s"
            for other, path in zip(machine.gpus, row, strict=True)
        }
        for gpu, row in zip(machine.gpus, survey(machine).paths, strict=True)
    }


def _has_mps(library: ctypes.CDLL, index: int) -> bool:
    device, is_enabled = ctypes.c_int(), ctypes.c_int()
    library.cuDeviceGet(ctypes.byref(device), index)
    if library.cuDeviceGetAttribute(ctypes.byref(is_enabled), MPS_ENABLED_ATTRIBUTE, device) == 0:
        return bool(is_enabled.value)
    # Older drivers lack the attribute, so look for the MPS daemon's control pipe.
    return Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control").exists()


def read_rdma(sysfs: Path = SYSFS) -> Rdma:
    states = {
        f"{port.parents[1].name}:{port.name}": _text_of(port / "state").rpartition(" ")[2]
        for port in sorted(sysfs.glob("class/infiniband/*/ports/*"))
    }
    usable, refusals = loader.load().list_rdma_ports()
    return Rdma(states, [RdmaPort(**port) for port in usable], refusals)


def read_gpu_direct(gpu_index: int) -> GpuDirect:
    has_dma_buf = loader.load().try_dma_buf_export(gpu_index, 2 << 20) > 0
    modules = "nvidia_peermem", "nv_peer_mem"
    return GpuDirect(has_dma_buf, any((SYSFS / "module" / name).exists() for name in modules))


def read_gpu_storage(gpu_index: int) -> GpuStorage:
    try:
        driver = cufile.open_driver()
        with torch.cuda.device(gpu_index):
            buffer = torch.zeros(2 << 20, dtype=torch.uint8, device="cuda")
            # This is where a GPU fails whose memory storage cannot reach.
            with driver.registered_buffer(buffer):
                return GpuStorage(driver.storage_kinds)
    except OSError as error:
        return GpuStorage([], str(error))


def read_limits() -> Limits:
    locked = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    is_unlimited = locked == resource.RLIM_INFINITY or _may_lock_any_amount()
    return Limits(None if is_unlimited else locked, resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def _may_lock_any_amount() -> bool:
    _, _, after = _text_of(Path("/proc/self/status")).partition("CapEff:")
    return bool(after) and bool(int(after.split()[0], 16) >> CAP_IPC_LOCK & 1)


def read_interfaces(store_host: str) -> list[Interface]:
    return [Interface(**one) for one in loader.load().list_chosen_interfaces(store_host)]


def _text_of(path: Path) -> str:
    """Returns a file's stripped text, or "" if it cannot be read, as is common in containers."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
