"""Compiles the adapter, the only native code that depends on the versions of torch and Python.

A binary's name is a digest of all that it depends on, so a wrong one is never loaded. setup.py runs
this file as a script, so it imports nothing from the package.

torch.utils.cpp_extension is not used because its lock outlives a killed process, which would hang
every later job, and because it needs ninja at run time.
"""

import argparse
import fcntl
import hashlib
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

ENGINE = "libmycoll_engine.so"
MODULE = "_mycoll_adapter"
OLDEST_TORCH = (2, 11)


class BuildError(RuntimeError):
    """The native code cannot be built or loaded. The message's first line says what to do."""


def file_name(native: Path) -> str:
    digest = hashlib.sha256(Path(__file__).read_bytes())
    for fact in torch.__version__, torch.version.git_version, sysconfig.get_config_var("SOABI"):
        digest.update(f"{fact}\0".encode())
    for source in sorted(filter(Path.is_file, native.glob("csrc/**/*"))):
        digest.update(source.read_bytes())
    return f"adapter-{digest.hexdigest()[:20]}.so"


def _torch_root() -> Path:
    """Returns the folder with torch's `include` and `lib`. Under conda it is the environment's."""
    package = Path(torch.__file__).parent
    roots = package, *package.parents
    return next((root for root in roots if (root / "include/torch/csrc").is_dir()), package)


def compile_flags(csrc: Path) -> list[str]:
    flags = ["-std=c++20", "-O2", "-fPIC", f"-I{csrc}"]
    for folder in _torch_root() / "include", sysconfig.get_path("include"):
        flags += ["-isystem", str(folder)]
    if not torch.version.debug:  # Some of torch's classes have further members without it.
        flags.append("-DNDEBUG")
    if hasattr(torch._C._distributed_c10d.ProcessGroup, "gather_single"):
        flags.append("-DMYCOLL_TORCH_HAS_GATHER_SINGLE")
    return flags


def build(
    native: Path,
    folder: Path,
    jobs: int | None = None,
    await_engine: Callable[[], object] = lambda: None,
) -> Path:
    """Returns the adapter's path in `folder`. If it is missing, one rank compiles and all wait.

    It takes half of `jobs`, from 1 to 4; `jobs` defaults to the number of cores. The engine, which
    only linking needs, must be in `native` once `await_engine` has returned.
    """
    target = folder / file_name(native)
    if target.exists():
        return target
    _check_requirements()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with target.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                _compile(native, target, jobs or len(os.sched_getaffinity(0)), await_engine)
    except OSError as error:
        raise BuildError(
            f"mycoll: cannot write to {folder} ({error.strerror}); point XDG_CACHE_HOME at a "
            "writable folder, then run `mycoll build`"
        ) from error
    return target


def _check_requirements() -> None:
    if torch.__version__ < OLDEST_TORCH:  # type: ignore[operator]
        raise BuildError(
            f"mycoll: torch {torch.__version__} is too old; run `pip install 'torch>=2.11'`"
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise BuildError(
            "mycoll: Python's headers are missing; install them (python3-dev or python3-devel), "
            "then run `mycoll build`"
        )


def _compile(native: Path, target: Path, jobs: int, await_engine: Callable[[], object]) -> None:
    print(
        f"mycoll: compiling the adapter for torch {torch.__version__}, once; it takes a minute",
        file=sys.stderr,
        flush=True,
    )
    # Relative paths let a compiler cache serve installations in any folder.
    sources = sorted(path.relative_to(native) for path in native.glob("csrc/backend/**/*.cc"))
    flags = compile_flags(Path("csrc"))
    with tempfile.TemporaryDirectory(dir=target.parent.resolve()) as scratch:
        # Parsing torch's headers takes most of the time, so the sources are joined by -include into
        # a few translation units. Each further one repeats that work, and so needs cores to spare.
        lumps = min(max(jobs // 2, 1), 4)

        def compile_lump(index: int) -> Path:
            *others, last = sources[index::lumps]
            lump = Path(scratch, f"{index}.o")
            includes = [word for source in others for word in ("-include", str(source))]
            _run_compiler(*flags, *includes, "-c", last, "-o", lump, folder=native)
            return lump

        with ThreadPoolExecutor() as pool:
            objects = list(pool.map(compile_lump, range(lumps)))
        await_engine()
        libraries = [f"-L{_torch_root() / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
        linked = Path(scratch, target.name)
        _run_compiler("-shared", *objects, native / ENGINE, *libraries, "-o", linked)
        linked.replace(target)


def _run_compiler(*arguments: str | Path, folder: Path | None = None) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if "/" in compiler[0]:
        compiler[0] = str(Path(compiler[0]).absolute())
    try:
        result = subprocess.run(
            [*compiler, *arguments], cwd=folder, capture_output=True, text=True, check=False
        )
    except OSError as error:
        raise BuildError(
            f"mycoll: torch {torch.__version__} needs a new adapter, but the compiler "
            f"{compiler[0]!r} does not start; install g++ or set CXX, then run `mycoll build`"
        ) from error
    if result.returncode != 0:
        raise BuildError(
            f"mycoll: the adapter does not compile for torch {torch.__version__}; install a "
            f"newer mycoll, or set CXX to g++ 11 or later\n{result.stderr[:4000]}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("native", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int)
    # setup.py builds the engine meanwhile, and then closes our input.
    print(build(**vars(parser.parse_args()), await_engine=sys.stdin.read))
