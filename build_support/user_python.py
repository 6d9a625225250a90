"""Runs Python as the user will, even from inside pip's isolated build."""

import os
import subprocess
import sys
from pathlib import Path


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


def torch_has_cuda() -> bool | None:
    """None if there is no torch to ask."""
    result = run("-c", "import torch; print(torch.version.cuda is not None)")
    return result.stdout.split()[-1] == "True" if result.returncode == 0 else None
