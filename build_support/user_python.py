"""Runs Python as the user will, even from inside pip's isolated build."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from build_support.driver import Version


def run(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    environment = dict(os.environ)
    # pip isolates a build by starting the user's own interpreter with these two variables. Tools
    # that use a separate environment instead leave no way to the user's torch.
    if "pip-build-env-" in environment.get("PYTHONPATH", ""):
        del environment["PYTHONPATH"]
        environment.pop("PYTHONNOUSERSITE", None)
    # An installed mycoll, perhaps the broken one that is being replaced, must not be loaded.
    environment["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False
    )


@dataclass(frozen=True)
class Torch:
    cuda: Version | None  # None for a build without CUDA.


def find_torch() -> Torch | None:
    result = run("-c", "import torch; print(torch.version.cuda)")
    if result.returncode != 0:
        return None
    cuda = re.search(r"(\d+)\.(\d+)", result.stdout.split()[-1])
    return Torch((int(cuda[1]), int(cuda[2])) if cuda else None)
