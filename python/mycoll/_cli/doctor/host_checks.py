"""Turns the facts about one host (build, driver, RDMA, limits, interfaces) into findings."""

from collections import Counter
from collections.abc import Iterator

from mycoll._cli.doctor.facts import (
    Build,
    Driver,
    GpuDirect,
    GpuStorage,
    Interface,
    Limits,
    Rdma,
    Settings,
)
from mycoll._cli.doctor.findings import Finding, note, ok, problem
from mycoll._cli.terminal import counted
from mycoll._torch.loader import CUDA_REMEDY, REINSTALL

ENOUGH_LOCKED_BYTES = 2 << 30  # Enough for several large groups, with CPU and CUDA tensors.
SOCKETS_FOR_A_PEER = 9
FILES_FOR_THE_PROGRAM = 1000


# Remedies, keyed by words that appear in the engine's reason for rejecting a port.
RDMA_REMEDIES = {
    "not active": "Check the cable and the switch. A port in state INIT lacks a subnet manager.",
    "no address": "Give the RoCE port's network interface an IP address.",
    "GID_INDEX": "Unset the GID index, so that mycoll chooses one.",
    "matches no port": "Correct or unset that variable.",
    "libibverbs": "Install rdma-core (Debian's libibverbs1 and ibverbs-providers).",
}
RDMA_ACCESS_REMEDY = (
    "Install the card's provider (Debian's ibverbs-providers), and give this user or container "
    "access to /dev/infiniband."
)


def judge_build(build: Build, has_gpu: bool, has_rdma_device: bool) -> Iterator[Finding]:
    devices = "CPU and CUDA" if build.has_cuda else "CPU"
    verbs = "with" if build.has_verbs else "without"
    yield ok(
        "build",
        f"Loads with torch {build.torch_version}: {devices} tensors, {build.simd} reductions, "
        f"{verbs} RDMA.",
    )
    if has_gpu and not build.has_cuda:
        yield problem(
            "build",
            "There is a GPU, but mycoll was built without CUDA.",
            f"To use it, {CUDA_REMEDY}.",
        )
    if has_rdma_device and not build.has_verbs:
        yield problem(
            "build",
            "There is an RDMA device, but mycoll was built without rdma-core's headers.",
            f"Install libibverbs-dev, then {REINSTALL}.",
        )


def judge_driver(driver: Driver) -> Iterator[Finding]:
    if not driver.gpus:
        yield _explain_lack_of_gpus(driver)
        return
    models = Counter(gpu.name for gpu in driver.gpus)
    gpus = ", ".join(f"{count} x {name}" for name, count in models.items())
    versions = f"CUDA {_dotted(driver.cuda)}, and torch uses {_dotted(driver.torch_cuda)}"
    yield ok("driver", f"{gpus}. The driver supports {versions}.")
    if len(driver.gpus) < driver.cards and driver.visible_devices is None:
        yield note(
            "driver",
            f"The PCI bus has {driver.cards} GPUs, but CUDA sees {len(driver.gpus)}.",
            "Unless a container or scheduler withholds the rest, look for Xid errors in `dmesg`.",
        )


def _explain_lack_of_gpus(driver: Driver) -> Finding:
    if not driver.cards and not driver.cuda:
        return ok("driver", "There is no NVIDIA GPU.")
    if driver.visible_devices is not None and driver.visible_devices.strip() in ("", "-1"):
        return note("driver", "CUDA_VISIBLE_DEVICES hides all GPUs.")
    if not driver.cards and driver.start_error:
        return ok("driver", f"There is a driver, but no NVIDIA GPU ({driver.start_error}).")
    if not driver.torch_cuda:
        return note(
            "driver",
            "There is a GPU, but this torch has no CUDA.",
            "To use it, install a CUDA build of torch, and then reinstall mycoll.",
        )
    if not driver.cuda:
        return problem(
            "driver",
            f"The PCI bus has {counted(driver.cards, 'GPU')}, but libcuda.so.1 does not load.",
            "Install NVIDIA's driver, or start the container with access to GPUs (`--gpus all`).",
        )
    if driver.cuda[0] < driver.torch_cuda[0]:  # Any driver of the same major version will do.
        return problem(
            "driver",
            f"The driver supports CUDA {_dotted(driver.cuda)}, but torch needs "
            f"{_dotted(driver.torch_cuda)}.",
            f"Update the driver, or install a torch that was built for CUDA {driver.cuda[0]}.",
        )
    why = f" ({driver.start_error})" if driver.start_error else ""
    remedy = "See what `nvidia-smi` says. Reboot after a driver update; with NVSwitches, start "
    remedy += "nvidia-fabricmanager."
    if driver.visible_devices is not None:
        remedy = f"Check CUDA_VISIBLE_DEVICES, which is '{driver.visible_devices}'. {remedy}"
    return problem("driver", f"The driver loads, but torch can use no GPU{why}.", remedy)


def _dotted(version: tuple[int, int] | None) -> str:
    return "{}.{}".format(*version) if version else "none"


def judge_settings(settings: Settings) -> Iterator[Finding]:
    for warning in settings.warnings:
        yield note("settings", f"mycoll is {warning}" + ("" if warning.endswith("?") else "."))
    if not settings.warnings:
        yield ok("settings", "All are valid.")


def judge_rdma(rdma: Rdma, settings: Settings) -> Iterator[Finding]:
    if not rdma.states and not rdma.usable:
        yield ok("rdma", "There is no RDMA device, so hosts are reached by TCP.")
        return
    if not settings.allows_ib:
        yield note("rdma", f"{settings.ib_disabled_by} turns the RDMA devices off.")
        return

    names_by_sort: dict[str, list[str]] = {}
    for port in rdma.usable:
        sort = f"{'RoCE' if port.is_roce else 'InfiniBand'} at {port.gigabits:g} Gb/s"
        names_by_sort.setdefault(sort, []).append(port.name)
    for sort, names in names_by_sort.items():
        yield ok("rdma", f"{sort}: {', '.join(names)}.")
    if not rdma.refusals:
        return

    idle = [f"{name} is {state}" for name, state in rdma.states.items() if state != "ACTIVE"]
    why = rdma.refusals + (f" ({', '.join(idle)})" if idle else "")
    remedies = [remedy for words, remedy in RDMA_REMEDIES.items() if words in rdma.refusals]
    remedy = " ".join(remedies) or RDMA_ACCESS_REMEDY
    if rdma.usable:  # Spare ports are often left unplugged.
        yield note("rdma", f"Some ports are unusable: {why}.", remedy)
    else:
        remedy += (
            " If TCP is intended, set NCCL_IB_DISABLE=1, or leave ib out of MYCOLL_TRANSPORTS."
        )
        yield problem("rdma", f"No port of this host's RDMA devices is usable: {why}.", remedy)


def judge_gpu_direct(support: GpuDirect) -> Finding:
    ways = {"dma-buf": support.has_dma_buf, "nvidia-peermem": support.has_peermem}
    if available := [way for way, is_there in ways.items() if is_there]:
        return ok("rdma", f"The driver offers GPUDirect by {' and '.join(available)}.")
    return note(
        "rdma",
        "There is no GPUDirect, so CUDA tensors pass through host memory between hosts.",
        "On data-centre GPUs, use NVIDIA's open kernel modules or run `modprobe nvidia-peermem`.",
    )


def judge_gpu_storage(storage: GpuStorage) -> Finding:
    if storage.kinds:
        return ok("storage", f"GPUDirect Storage works, for files on {', '.join(storage.kinds)}.")
    why = storage.refusal or "cuFile runs, but only in its compatibility mode"
    return note(
        "storage",
        f"There is no GPUDirect Storage ({why}), so `load_file` reads through host memory.",
        "If your storage supports it, install nvidia-fs; NVIDIA's `gdscheck -p` shows more.",
    )


def judge_limits(limits: Limits, uses_rdma: bool, ranks: int) -> Iterator[Finding]:
    files = FILES_FOR_THE_PROGRAM + SOCKETS_FOR_A_PEER * (ranks - 1)
    if limits.open_files >= files:
        yield ok("limits", f"A process may open {limits.open_files} files.")
    else:
        yield problem(
            "limits",
            f"A process may open {limits.open_files} files, but may need {files}.",
            "Raise `ulimit -Hn`: nofile in /etc/security/limits.conf, LimitNOFILE for systemd, or "
            "`--ulimit nofile=` for Docker.",
        )
    if not uses_rdma:
        return
    if limits.locked_bytes is None or limits.locked_bytes >= ENOUGH_LOCKED_BYTES:
        yield ok("limits", "A process may lock enough memory for RDMA.")
    else:
        yield problem(
            "limits",
            f"A process may lock only {limits.locked_bytes >> 10} KiB of memory. Beyond that, "
            "connections use TCP instead of RDMA.",
            "Make `ulimit -l` unlimited: memlock in /etc/security/limits.conf, LimitMEMLOCK for "
            "systemd, or `--ulimit memlock=-1` for Docker.",
        )


def judge_interfaces(chosen: list[Interface]) -> Finding:
    if all(interface.is_loopback for interface in chosen):
        return note(
            "interfaces",
            "Ranks would listen on loopback alone, which other machines cannot reach.",
            "For several hosts, bring an interface up, and let MYCOLL_SOCKET_IFNAME or "
            "NCCL_SOCKET_IFNAME admit it.",
        )
    names = dict.fromkeys(interface.name for interface in chosen)
    return ok("interfaces", f"For other hosts, ranks listen on {', '.join(names)}.")
