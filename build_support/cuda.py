"""Decides whether to build for CUDA, and for which architectures."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

OLDEST_ARCHITECTURE = 70
OLDEST_TOOLKIT = (12, 1)  # The first whose kernels take an argument of more than 4 KiB.

# The names that torch accepts in TORCH_CUDA_ARCH_LIST.
NAMED_ARCHITECTURES = {
    "pascal": "6.0;6.1+PTX",
    "volta": "7.0+PTX",
    "turing": "7.5+PTX",
    "ampere": "8.0;8.6+PTX",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell": "10.0;10.3;12.0;12.1+PTX",
}


class NoToolkitError(Exception):
    """There is no usable CUDA toolkit. The message says why."""


def find_nvcc() -> Path:
    """The CUDA compiler. CUDA_HOME, if set, is the only place looked in."""
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        found = shutil.which("nvcc", path=Path(home, "bin"))
        missing = f"there is no nvcc in {Path(home, 'bin')}"
    else:
        found = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")
        missing = "nvcc is not on PATH and CUDA_HOME is not set"
    if not found:
        raise NoToolkitError(missing)
    release = re.search(r"release (\d+)\.(\d+)", _output_of(found, "--version"))
    if not release or (int(release[1]), int(release[2])) < OLDEST_TOOLKIT:
        raise NoToolkitError(f"{found} is older than CUDA {OLDEST_TOOLKIT[0]}.{OLDEST_TOOLKIT[1]}")
    return Path(found)


def supported_architectures(nvcc: Path) -> set[int]:
    return {int(code) for code in re.findall(r"sm_(\d+)", _output_of(nvcc, "--list-gpu-code"))}


def choose_architectures(wish: str, supported: Collection[int]) -> list[str]:
    """CMake's names for the architectures in `wish`, a TORCH_CUDA_ARCH_LIST.

    Those that mycoll or the toolkit cannot build for are left out, because containers set long
    lists meant for other software. An empty wish gives the oldest of each generation, whose code
    runs on the rest of it, and PTX for generations to come.
    """
    usable = sorted(code for code in supported if code >= OLDEST_ARCHITECTURE)
    if not wish.strip():
        oldest = sorted({code // 10: code for code in reversed(usable)}.values())
        return [f"{code}-real" for code in oldest] + [f"{oldest[-1]}-virtual"]

    chosen: list[str] = []
    for word in _words(wish):
        match = re.fullmatch(r"(\d+)\.(\d)[af]?(\+ptx)?", word)
        if not match:
            raise ValueError(f"TORCH_CUDA_ARCH_LIST has {word!r}; write it like '8.0;9.0+PTX'")
        code = int(match[1] + match[2])
        if code in usable:
            chosen += [f"{code}-real", f"{code}-virtual"] if match[3] else [f"{code}-real"]
    if not chosen:
        names = ", ".join(f"{code // 10}.{code % 10}" for code in usable)
        raise ValueError(f"TORCH_CUDA_ARCH_LIST is {wish!r}, but must include one of {names}")
    return list(dict.fromkeys(chosen))


def _words(wish: str) -> list[str]:
    text = wish.lower()
    for name, architectures in NAMED_ARCHITECTURES.items():
        text = re.sub(rf"\b{name}\b(\+ptx)?", architectures.lower(), text)
    return re.findall(r"[^\s;,]+", text)


def _output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout
