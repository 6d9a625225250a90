"""Builds a wheel that installs without a compiler, into dist/: `./dev wheel [TORCH...]`.

It has the kernels for every GPU architecture, the NCCL library, and an adapter for this
environment's torch and for each TORCH. That is a version such as 2.11.0, which is installed for
this Python, or else the path of any Python that has torch.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser(), "mycoll")

# torch brings its own libraries, and the loader opens the engine before the adapter.
LOADED_ALREADY = "libc10.so", "libtorch_cpu.so", "libtorch_python.so", "libmycoll_engine.so"


def run(*command: str | Path, **environment: str) -> None:
    subprocess.run(command, env=os.environ | environment, stdin=subprocess.DEVNULL, check=True)


def python_with(torch: str) -> Path:
    if "/" in torch:
        return Path(torch).absolute()
    venv = CACHE / f"torch-{torch}-{sys.implementation.cache_tag}"
    print(f"mycoll: installing torch {torch} into {venv}", flush=True)
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--quiet", f"torch=={torch}")
    return venv / "bin/python"


def add_adapter(python: Path, package: Path) -> None:
    native, builder = package / "_native", package / "_torch/adapter_build.py"
    run(python, builder, native, native, TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    for lock in native.glob("*.lock"):
        lock.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torch", nargs="*", metavar="TORCH")
    pythons = [python_with(torch) for torch in parser.parse_args().torch]

    module = sys.executable, "-m"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # From an sdist, which holds nothing that an earlier build has left in the checkout.
        run(
            *module, "build", "--no-isolation", "--outdir", folder, ROOT, TORCH_CUDA_ARCH_LIST="all"
        )
        [wheel] = folder.glob("*.whl")
        run(*module, "wheel", "unpack", "--dest", folder / "unpacked", wheel)
        [unpacked] = (folder / "unpacked").iterdir()
        if (reason := unpacked / "mycoll/_native/why_no_cuda.txt").exists():
            sys.exit(f"wheel: it would lack CUDA, because {reason.read_text('utf-8')}")
        for python in pythons:
            add_adapter(python, unpacked / "mycoll")
        for cache in list(unpacked.rglob("__pycache__")):
            shutil.rmtree(cache)
        run(*module, "wheel", "pack", "--dest-dir", folder, unpacked)
        excluded = [f"--exclude={library}" for library in LOADED_ALREADY]
        run(*module, "auditwheel", "repair", *excluded, "--wheel-dir", ROOT / "dist", wheel)


if __name__ == "__main__":
    main()
