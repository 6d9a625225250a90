"""Builds the engine, and the adapter too if the user's torch is in sight.

The package also carries the adapter's sources, and compiles them on first use for any other torch.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT))

from build_support import cuda, user_python  # noqa: E402

ENGINE = Extension("mycoll._native.engine", sources=[])


def say(text: str) -> None:
    print(f"mycoll: {text}", file=sys.stderr, flush=True)


def cuda_options(torch_has_cuda: bool | None) -> list[str]:
    try:
        if torch_has_cuda is False:
            raise cuda.NoToolkitError("the installed torch has no CUDA")
        nvcc = cuda.find_nvcc()
    except cuda.NoToolkitError as reason:
        say(f"building for CPU only, because {reason}")
        return []
    wish = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    architectures = ";".join(cuda.choose_architectures(wish, cuda.supported_architectures(nvcc)))
    say(f"building for CPU and CUDA ({architectures}) with {nvcc}")
    return [f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DCMAKE_CUDA_ARCHITECTURES={architectures}"]


def has_verbs_headers() -> bool:
    probe = "#include <infiniband/verbs.h>\nusing Recent = decltype(&ibv_reg_dmabuf_mr);"
    command = [*shlex.split(os.environ.get("CXX") or "c++"), "-x", "c++", "-fsyntax-only", "-"]
    if subprocess.run(command, input=probe, text=True, capture_output=True, check=False).returncode:
        say("building without InfiniBand and RoCE: they need libibverbs-dev 34 or later")
        return False
    return True


class BuildNative(build_ext):
    def run(self) -> None:
        native = Path(self.get_ext_fullpath(ENGINE.name)).parent.resolve()
        shutil.rmtree(native, ignore_errors=True)
        native.mkdir(parents=True)
        torch_has_cuda = user_python.torch_has_cuda()
        self.build_engine(native, cuda_options(torch_has_cuda))
        self.copy_adapter_sources(native)
        if torch_has_cuda is None:
            say("found no torch, so the adapter will be compiled on first use")
        else:
            self.build_adapter(native)

    def build_engine(self, native: Path, cuda_options: list[str]) -> None:
        # In the checkout, not in pip's temporary folder, so that the next build is incremental.
        folder = ROOT / "build" / ("engine-cuda" if cuda_options else "engine-cpu")
        options = [
            "-GNinja",
            f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}",  # It moves with pip's environment.
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DMYCOLL_CUDA={bool(cuda_options)}",
            f"-DMYCOLL_VERBS={has_verbs_headers()}",
            *cuda_options,
        ]
        jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
        subprocess.run(["cmake", "-S", ROOT, "-B", folder, *options], check=True)
        subprocess.run(["cmake", "--build", folder, "--parallel", jobs], check=True)
        shutil.copy(folder / "libmycoll_engine.so", native)
        if cuda_options:
            shutil.copy(folder / "libnccl.so.2", native)

    def copy_adapter_sources(self, native: Path) -> None:
        for source in [*ROOT.glob("csrc/**/*.h"), *ROOT.glob("csrc/backend/**/*.cc")]:
            target = native / source.relative_to(ROOT)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)

    def build_adapter(self, native: Path) -> None:
        builder = ROOT / "python" / "mycoll" / "_torch" / "adapter_build.py"
        result = user_python.run(builder, native, ROOT / "build" / "adapters")
        if result.returncode == 0:
            shutil.copy(result.stdout.splitlines()[-1], native)
        else:  # pip may be about to replace that torch anyway.
            say(f"the adapter will be compiled on first use, after this failed:\n{result.stderr}")


class WheelForAnyPython(bdist_wheel):
    """The engine does not link to Python, and the adapter is rebuilt where it does not fit."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(ext_modules=[ENGINE], cmdclass={"build_ext": BuildNative, "bdist_wheel": WheelForAnyPython})
