"""Checks the C++ compiler and its headers, so that a lack is one line and not CMake's report."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path


def check() -> None:
    """Exits with the remedy unless the engine and the adapter can be compiled."""
    name = _command()[0]
    if not shutil.which(name):
        sys.exit(
            f"mycoll: there is no C++ compiler {name!r}; run `{_installing('g++', 'gcc-c++')}`"
        )
    if not _compiles("#include <ranges>\n#include <span>\nauto all = std::views::iota(0);"):
        sys.exit(f"mycoll: {name} cannot compile C++20; install g++ 11 or later, and set CXX to it")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        python = "python{}.{}".format(*sys.version_info)
        remedy = _installing(f"{python}-dev", f"{python}-devel")
        sys.exit(f"mycoll: Python's headers are missing; run `{remedy}`")


def has_verbs_headers() -> bool:
    return _compiles("#include <infiniband/verbs.h>\nusing Recent = decltype(&ibv_reg_dmabuf_mr);")


def _command() -> list[str]:
    return shlex.split(os.environ.get("CXX", "")) or ["c++"]


def _compiles(source: str) -> bool:
    command = [*_command(), "-std=c++20", "-x", "c++", "-fsyntax-only", "-"]
    return not subprocess.run(command, input=source, text=True, capture_output=True).returncode


def _installing(on_debian: str, on_red_hat: str) -> str:
    if shutil.which("dnf"):
        return f"sudo dnf install {on_red_hat}"
    return f"sudo apt install {on_debian}"
