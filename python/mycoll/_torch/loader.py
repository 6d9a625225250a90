"""Loads the native code: the engine, and the adapter that fits the running torch."""

import ctypes
import functools
import importlib.util
import os
import sys
from datetime import timedelta
from pathlib import Path
from types import ModuleType

import torch

from mycoll._torch import adapter_build, flight_recorder
from mycoll._torch.adapter_build import BuildError

NATIVE = Path(__file__).parents[1] / "_native"
REINSTALL = "reinstall mycoll with `pip install --force-reinstall --no-deps --no-cache-dir`"
CUDA_REMEDY = (
    f"install a torch for CUDA 13, or a CUDA toolkit that the driver can run, and then {REINSTALL}"
)


@functools.cache
def load() -> ModuleType:
    """Returns the adapter, the pybind11 module that links the engine to torch. May compile it."""
    engine = NATIVE / adapter_build.ENGINE
    try:
        # Loading the engine first lets the dynamic linker resolve the adapter's dependency on it by
        # name, even if the adapter is in the cache folder.
        ctypes.CDLL(str(engine))
    except OSError as error:
        raise BuildError(
            f"mycoll: reinstall the package, as its engine does not load: {error}"
        ) from error

    spec = importlib.util.spec_from_file_location(adapter_build.MODULE, find_or_build())
    assert spec is not None
    adapter = importlib.util.module_from_spec(spec)
    assert spec.loader is not None
    spec.loader.exec_module(adapter)
    return adapter


def find_or_build() -> Path:
    """Returns the path of the adapter for this torch: the installed one, or else a cached build."""
    shipped = NATIVE / adapter_build.file_name(NATIVE)
    if shipped.exists():
        return shipped
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
    return adapter_build.build(NATIVE, cache / "mycoll" / "adapters")


def why_no_cuda() -> str:
    """What setup.py has recorded in a build for the CPU only."""
    return (NATIVE / "why_no_cuda.txt").read_text("utf-8")


def warn_of_unusable_gpus() -> None:
    if not load().is_built_with_cuda() and torch.cuda.device_count() > 0:
        load().log_warning(
            f"this machine has a GPU, but mycoll was built for CPU tensors only, because "
            f"{why_no_cuda()}; {CUDA_REMEDY}"
        )


def is_loaded() -> bool:
    return load.cache_info().currsize > 0


def leave_all_groups() -> None:
    """Shuts down the groups that remain when the interpreter exits."""
    if not is_loaded():
        return
    # A rank that ends normally may still owe its peers data; one that crashed should not linger.
    has_crashed = hasattr(sys, "last_value")
    load().leave_all_groups(timedelta(seconds=0 if has_crashed else 30))
    flight_recorder.await_abandoned_dump()
