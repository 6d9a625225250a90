"""Builds the engine, and the adapter too if the user's torch is in sight.

The package also carries the adapter's sources, and compiles them on first use for any other torch.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT))

from build_support import architectures, compiler, driver, toolkit, user_python  # noqa: E402

ENGINE = Extension("mycoll._native.engine", sources=[])
JOBS = int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))


def say(text: str) -> None:
    print(f"mycoll: {text}", file=sys.stderr, flush=True)


def cuda_options(torch: user_python.Torch | None) -> list[str]:
    """Raises NoToolkitError if only a build for the CPU is possible."""
    if torch and not torch.cuda:
        raise toolkit.NoToolkitError("the installed torch has no CUDA")
    supported = driver.cuda_version()
    found = toolkit.find(supported)
    # With machine code only for the GPUs present, any other depends on the PTX.
    present = driver.gpu_architectures() if supported and found.has_ptx_for(supported) else set()
    wish = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    chosen = ";".join(architectures.choose(wish, found.architectures(), present))
    say(f"building for CPU and CUDA ({chosen}) with {found.nvcc}")
    # The nvcc from PyPI looks for its libraries in lib64, but has them in lib.
    libraries = os.environ.get("LIBRARY_PATH"), str(found.nvcc.parents[1] / "lib")
    os.environ["LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
    if JOBS >= 8:  # Then the longest single jobs decide the time, and are worth splitting.
        os.environ.setdefault("NVCC_APPEND_FLAGS", "--threads=2")  # One for each architecture.
    return [f"-DCMAKE_CUDA_COMPILER={found.nvcc}", f"-DCMAKE_CUDA_ARCHITECTURES={chosen}"]


class BuildNative(build_ext):
    def run(self) -> None:
        compiler.check()
        native = Path(self.get_ext_fullpath(ENGINE.name)).parent.resolve()
        shutil.rmtree(native, ignore_errors=True)
        native.mkdir(parents=True)
        torch = user_python.find_torch()
        try:
            options = cuda_options(torch)
        except toolkit.NoToolkitError as reason:
            options = []
            say(f"building for CPU only, because {reason}")
            (native / "why_no_cuda.txt").write_text(str(reason), "utf-8", "backslashreplace")
        self.copy_adapter_sources(native)
        adapter = self.start_adapter(native) if torch else None
        self.build_engine(native, options)
        if adapter:
            self.finish_adapter(adapter, native)
        else:
            say("found no torch, so the adapter will be compiled on first use")

    def build_engine(self, native: Path, cuda_options: list[str]) -> None:
        # In the checkout, not in pip's temporary folder, so that the next build is incremental.
        folder = ROOT / "build" / ("engine-cuda" if cuda_options else "engine-cpu")
        has_verbs = compiler.has_verbs_headers()
        if not has_verbs:
            say("building without InfiniBand and RoCE: they need libibverbs-dev 34 or later")
        options = [
            "-GNinja",
            f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}",  # It moves with pip's environment.
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DMYCOLL_CUDA={bool(cuda_options)}",
            f"-DMYCOLL_VERBS={has_verbs}",
            f"-DMYCOLL_FEW_JOBS={JOBS <= 2}",
            *cuda_options,
        ]
        # pip fetches nvcc to a new place each time, and CMake drops all options when it moves.
        record = folder / "options.txt"
        if not record.exists() or record.read_text() != repr(cuda_options[:1]):
            options.append("--fresh")
        subprocess.run(["cmake", "-S", ROOT, "-B", folder, *options], check=True)
        record.write_text(repr(cuda_options[:1]))
        subprocess.run(["cmake", "--build", folder, "--parallel", str(JOBS)], check=True)
        shutil.copy(folder / "libmycoll_engine.so", native)
        if cuda_options:
            shutil.copy(folder / "libnccl.so.2", native)

    def copy_adapter_sources(self, native: Path) -> None:
        for source in [*ROOT.glob("csrc/**/*.h"), *ROOT.glob("csrc/backend/**/*.cc")]:
            target = native / source.relative_to(ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)

    def start_adapter(self, native: Path) -> subprocess.Popen[str]:
        say("compiling the adapter for torch")
        builder = ROOT / "python" / "mycoll" / "_torch" / "adapter_build.py"
        return user_python.start(builder, native, ROOT / "build" / "adapters", f"--jobs={JOBS}")

    def finish_adapter(self, builder: subprocess.Popen[str], native: Path) -> None:
        output, errors = builder.communicate()
        if builder.returncode == 0:
            shutil.copy(output.splitlines()[-1], native)
        else:  # pip may be about to replace that torch anyway.
            say(f"the adapter will be compiled on first use, after this failed:\n{errors}")


class WheelForAnyPython(bdist_wheel):
    """The engine does not link to Python, and the adapter is rebuilt where it does not fit."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(ext_modules=[ENGINE], cmdclass={"build_ext": BuildNative, "bdist_wheel": WheelForAnyPython})
