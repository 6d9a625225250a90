"""Measurements in C++, free of Python's overhead: Open MPI, bare threads, and the proxy."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mycoll._torch import adapter_build, loader
from suite.collectives import SIZES
from suite.results import Recorder


def measure(recorder: Recorder) -> None:
    sizes = SIZES[:2] if recorder.is_quick else SIZES
    _open_mpi(recorder, sizes)
    _bare_threads(recorder, sizes)


def _open_mpi(recorder: Recorder, sizes: Sequence[int]) -> None:
    if not (shutil.which("mpicxx") and shutil.which("mpirun")):
        print("  Open MPI is left out, since mpicxx or mpirun is missing")
        return
    options = ["--allow-run-as-root", "--oversubscribe"]
    options += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    with _built("mpi_all_reduce.cc", "mpicxx", "-O2", "-DOMPI_SKIP_MPICXX") as program:
        times = _output_of("mpirun", *options, "-n", recorder.ranks, program, *sizes).split()
    recorder.describe(MPI=_output_of("mpirun", "--version").splitlines()[0])
    for size, time in zip(sizes, times, strict=True):
        recorder.add("all_reduce", {"Open MPI": float(time)}, size, "float32")


def _bare_threads(recorder: Recorder, sizes: Sequence[int]) -> None:
    cores_each = len(os.sched_getaffinity(0)) // recorder.ranks
    compiler = os.environ.get("CXX", "c++")
    if cores_each == 0 or not shutil.which(compiler):
        print("  Bare threads are left out, since they need a core each and a compiler")
        return
    with _built("bare_all_reduce.cc", compiler, "-O3", "-march=native", "-pthread") as program:
        for name, lanes in ("a thread each", 1), ("all cores", cores_each):
            times = _output_of(program, recorder.ranks, lanes, *sizes).split()
            for size, time in zip(sizes, times, strict=True):
                recorder.add("bare all_reduce", {name: float(time)}, size, "float32")


def proxy_rates(group_sizes: Sequence[int]) -> dict[int, list[float]]:
    """Returns what proxy_rate.cc prints for each size of group."""
    compiler = os.environ.get("CXX", "c++"), "-O2", "-pthread"
    as_libibverbs = "-shared", "-fPIC", "-Wl,-soname,libibverbs.so.1"
    native, engine = loader.NATIVE, loader.NATIVE / adapter_build.ENGINE
    with (
        _built("null_verbs.cc", *compiler, *as_libibverbs) as verbs,
        _built("proxy_rate.cc", *compiler, f"-I{native}/csrc", libraries=[engine]) as program,
    ):
        command = "env", f"LD_PRELOAD={verbs}", f"LD_LIBRARY_PATH={native}", program
        return {ranks: [*map(float, _output_of(*command, ranks).split())] for ranks in group_sizes}


@contextmanager
def _built(source: str, *compiler: str, libraries: Sequence[Path] = ()) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "program")
        _output_of(
            *compiler, "-std=c++20", Path(__file__).with_name(source), *libraries, "-o", program
        )
        yield program


def _output_of(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout
