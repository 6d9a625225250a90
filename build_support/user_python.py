"""Runs Python as the user will, even from inside pip's isolated build."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE

from build_support.driver import Version


def start(*arguments: str | Path) -> subprocess.Popen[str]:
    """Its input and outputs are pipes."""
    environment = dict(os.environ)
    # pip isolates a build by starting the user's own interpreter with these two variables. Tools
    # that use a separate environment instead leave no way to the user's torch.
    if "pip-build-env-" in environment.get("PYTHONPATH", ""):
        del environment["PYTHONPATH"]
        environment.pop("PYTHONNOUSERSITE", None)
    # An installed mycoll, perhaps the broken one that is being replaced, must not be loaded.
    environment["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    command = sys.executable, *arguments
    return subprocess.Popen(
        command, env=environment, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True
    )


@dataclass(frozen=True)
class Torch:
    cuda: Version | None  # None for a build without CUDA.


def find_torch() -> Torch | None:
    python = start("-c", "import torch; print(torch.version.cuda)")
    output, _ = python.communicate()
    if python.returncode != 0:
        return None
    cuda = re.search(r"(\d+)\.(\d+)", output.split()[-1])
    return Torch((int(cuda[1]), int(cuda[2])) if cuda else None)
