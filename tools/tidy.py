"""Runs clang-tidy on every C++ and CUDA source: `python tools/tidy.py CLANG_TIDY [FILE...]`."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mycoll._torch import adapter_build

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from build_support import toolkit as cuda_toolkit  # noqa: E402

# Reading headers takes most of the time, so the .cc files below each of these are read as one.
BATCHED_FOLDERS = [
    *(
        ROOT / "csrc" / name
        for name in ("backend", "base", "engine", "nccl", "net", "os", "topo", "watch")
    ),
    ROOT / "tests/cpp",
]


def find_toolkit() -> Path | None:
    try:
        return cuda_toolkit.find(driver=None).nvcc.resolve().parents[1]
    except cuda_toolkit.NoToolkitError:
        return None


def needs_toolkit(source: Path) -> bool:
    """Whether CMakeLists.txt names it among the sources of a build with CUDA."""
    with_cuda = re.search(
        r"if\(MYCOLL_CUDA\)(.*?)else", (ROOT / "CMakeLists.txt").read_text(), re.S
    )
    assert with_cuda is not None
    return source.relative_to(ROOT).as_posix() in with_cuda[1] or source.name.startswith(
        ("nvtx_", "nccl_")
    )


def flags_for(source: Path, toolkit: Path | None) -> list[str] | None:
    """None if the source cannot be read on this machine."""
    if source.is_relative_to(ROOT / "csrc/backend"):
        return adapter_build.compile_flags(ROOT / "csrc")
    # libstdc++ 12's stable_sort calls a function that it has deprecated itself.
    flags = ["-std=c++20", "-Wno-deprecated-declarations", f"-I{ROOT / 'csrc'}"]
    if source.is_relative_to(ROOT / "tests/cpp"):
        flags.append(f"-I{ROOT / 'tests/cpp'}")
    if source.name.startswith("mpi_"):
        if not shutil.which("mpicxx"):
            return None
        folders = subprocess.check_output(["mpicxx", "--showme:incdirs"], text=True).split()
        return [*flags, "-DOMPI_SKIP_MPICXX", *(f"-isystem{folder}" for folder in folders)]
    if not needs_toolkit(source):
        return flags
    if toolkit is None:
        return None
    if source.name.startswith("nccl_"):
        flags += ["-isystem", str(Path(sysconfig.get_path("purelib"), "nvidia/nccl/include"))]
    if source.suffix == ".cu":
        flags += [f"--cuda-path={toolkit}", "--cuda-device-only", "--cuda-gpu-arch=sm_90"]
        flags += ["-Wno-unknown-cuda-version", "-isystem", str(toolkit / "include/cccl")]
    return [*flags, "-isystem", str(toolkit / "include")]


def in_batches(sources: Iterable[Path]) -> list[list[Path]]:
    batches: dict[object, list[Path]] = {}
    for source in sources:
        folder = next(filter(source.is_relative_to, BATCHED_FOLDERS), None)
        joins = folder is not None and source.suffix == ".cc" and source.parent.name != "support"
        key = (folder, needs_toolkit(source)) if joins and "without" not in source.name else source
        batches.setdefault(key, []).append(source)
    return list(batches.values())


def all_sources() -> list[Path]:
    """The slowest come first, so that no core is left idle at the end."""
    patterns = (
        "csrc/backend/**/*.cc",
        "tests/cpp/**/*.cc",
        "csrc/**/*.cu",
        "csrc/**/*.cc",
        "benchmarks/**/*.cc",
    )
    return list(dict.fromkeys(path for pattern in patterns for path in sorted(ROOT.glob(pattern))))


def main(clang_tidy: str, *names: str) -> int:
    toolkit = find_toolkit()
    sources = [Path(name).resolve() for name in names] or all_sources()

    def passes(batch: list[Path]) -> bool:
        flags = flags_for(batch[0], toolkit)
        if flags is None:
            print(
                f"clang-tidy: skipped {', '.join(map(str, batch))}: its headers are not installed"
            )
            return True
        others = [f"-include{source}" for source in batch[1:]]
        command = [clang_tidy, "--quiet", str(batch[0]), "--", *flags, *others]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, in_batches(sources)))
    print(f"clang-tidy: {results.count(False)} of {len(results)} batches have findings")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
