"""Finds a CUDA toolkit that the driver can run: the system's, or else NVIDIA's from PyPI."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from build_support.driver import Version

OLDEST: Version = 12, 1  # The first whose kernels take an argument of more than 4 KiB.
SYSTEM_PREFIX = Path("/usr/local")

# CUDA 13.0 Update 1 and 2. Its code, PTX included, runs on every driver for CUDA 13.
PYPI_MAJOR = 13
PYPI_PACKAGES = [
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-nvtx==13.0.85",
]


class NoToolkitError(Exception):
    """There is no usable CUDA toolkit. The message says why."""


@dataclass(frozen=True)
class Toolkit:
    nvcc: Path
    version: Version

    def has_ptx_for(self, driver: Version | None) -> bool:
        """A driver runs the machine code of a later minor version, but cannot compile its PTX."""
        return driver is None or self.version <= driver

    def is_named(self) -> bool:
        return self.nvcc.parents[1] == _home()

    def architectures(self) -> set[int]:
        listed = _output_of(self.nvcc, "--list-gpu-code")
        return {int(code) for code in re.findall(r"sm_(\d+)", listed)}


def is_turned_off() -> bool:
    """Whether the user has asked for a build without CUDA, by a CUDA_HOME that does not exist."""
    home = _home()
    return home is not None and not home.exists()


def find(driver: Version | None) -> Toolkit:
    if is_turned_off():
        raise NoToolkitError(f"CUDA_HOME is {_home()}, which does not exist")
    refusals, usable = [], []
    for nvcc in dict.fromkeys(_candidates()):
        release = re.search(r"release (\d+)\.(\d+)", _output_of(nvcc, "--version"))
        version = (int(release[1]), int(release[2])) if release else (0, 0)
        if version < OLDEST:
            refusals.append(f"{nvcc} is older than CUDA {OLDEST[0]}.{OLDEST[1]}")
        elif driver and version[0] > driver[0]:
            refusals.append(f"{nvcc} is for CUDA {version[0]}, but the driver for {driver[0]}")
        else:
            usable.append(Toolkit(nvcc, version))
    if not usable:
        raise NoToolkitError(", and ".join(refusals) or "there is no nvcc")
    # The one that the user has named is kept, even if it makes for a longer build.
    return max(usable, key=lambda one: one.is_named() or one.has_ptx_for(driver))


def requirements(torch_cuda: Version | None, driver: Version | None) -> list[str]:
    """What pip must fetch for a torch with that CUDA, or for a torch that is not in sight."""
    suits_torch = torch_cuda is None or torch_cuda[0] == PYPI_MAJOR
    if is_turned_off() or not suits_torch or (driver and driver[0] < PYPI_MAJOR):
        return []
    try:
        found = find(driver)
    except NoToolkitError:
        return PYPI_PACKAGES
    return [] if found.has_ptx_for(driver) or found.is_named() else PYPI_PACKAGES


def _home() -> Path | None:
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    return Path(home) if home else None


def _candidates() -> Iterator[Path]:
    home = _home()
    folders = [
        *([home / "bin"] if home else []),
        *map(Path, os.get_exec_path()),
        SYSTEM_PREFIX / "cuda/bin",
        *sorted(SYSTEM_PREFIX.glob("cuda-*/bin"), reverse=True),
        *(Path(packages, f"nvidia/cu{PYPI_MAJOR}/bin") for packages in sys.path),
    ]
    return (Path(nvcc) for folder in folders if (nvcc := shutil.which("nvcc", path=folder)))


def _output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout
