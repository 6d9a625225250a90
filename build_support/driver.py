"""What NVIDIA's driver on the build machine supports, and which GPUs it has."""

import ctypes
import re
import shutil
import subprocess

Version = tuple[int, int]


def cuda_version() -> Version | None:
    """The newest CUDA that the driver can run. None if there is no driver."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    if library.cuDriverGetVersion(ctypes.byref(version)) != 0:  # As a toolkit's stub answers.
        return None
    return version.value // 1000, version.value % 1000 // 10


def gpu_architectures() -> set[int]:
    """Such as 90 for an H100. It includes the GPUs that CUDA_VISIBLE_DEVICES hides."""
    if not shutil.which("nvidia-smi"):
        return set()
    query = "nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"
    output = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    return {int(major + minor) for major, minor in re.findall(r"^(\d+)\.(\d)$", output, re.M)}
