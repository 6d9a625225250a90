"""Open MPI's shared memory, from C++ and so without Python's cost."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from suite.collectives import SIZES
from suite.results import Recorder


def measure(recorder: Recorder) -> None:
    if not (shutil.which("mpicxx") and shutil.which("mpirun")):
        print("  Open MPI is left out, since mpicxx or mpirun is missing")
        return
    sizes = SIZES[:2] if recorder.is_quick else SIZES
    source = Path(__file__).with_name("mpi_all_reduce.cc")
    options = ["--allow-run-as-root", "--oversubscribe"]
    options += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "all_reduce")
        _output_of("mpicxx", "-std=c++20", "-O2", "-DOMPI_SKIP_MPICXX", source, "-o", program)
        times = _output_of("mpirun", *options, "-n", recorder.ranks, program, *sizes).split()
    recorder.describe(MPI=_output_of("mpirun", "--version").splitlines()[0])
    for size, time in zip(sizes, times, strict=True):
        recorder.add("all_reduce", {"Open MPI": float(time)}, size, "float32")


def _output_of(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout
