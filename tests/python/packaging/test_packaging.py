"""Installing the package, outside the checkout. Builds are unoptimised and for the CPU alone."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from mycoll._torch import adapter_build
from programs import ROOT, assert_all_succeed, output_of, run, run_ranks

ALL_REDUCE = """
    join(seconds=300)
    tensor = torch.ones(3)
    dist.all_reduce(tensor, group=dist.new_group())
    assert tensor.tolist() == [2, 2, 2]
    assert sys.modules["mycoll"].__file__.startswith(sys.prefix)
"""


@pytest.mark.parametrize("root", ["lib/site-packages/torch", "."], ids=["pip", "conda"])
def test_torchs_headers_are_found(tmp_path, monkeypatch, root):
    (tmp_path / root / "include/torch/csrc").mkdir(parents=True)
    monkeypatch.setattr(torch, "__file__", str(tmp_path / "lib/site-packages/torch/__init__.py"))
    assert str(tmp_path / root / "include") in adapter_build.compile_flags(tmp_path)


class Installation:
    """A copy of the sources, and a fresh environment that borrows this one's torch."""

    def __init__(self, folder):
        self.folder = folder
        self.source = folder / "source"
        self.python = folder / "venv/bin/python"
        self.env = {"XDG_CACHE_HOME": str(folder / "cache"), "CUDA_HOME": str(folder / "none")}
        compiler = folder / "c++"
        # Both tests compile the same sources, each in a temporary folder of its own.
        cache = (
            f"env CCACHE_BASEDIR={tempfile.gettempdir()} ccache" if shutil.which("ccache") else ""
        )
        compiler.write_text(f'#!/bin/sh\nexec {cache} {os.environ.get("CXX", "c++")} "$@" -O0\n')
        compiler.chmod(0o755)
        self.env |= {"CXX": str(compiler), "CMAKE_CXX_COMPILER_LAUNCHER": ""}
        generated = shutil.ignore_patterns(".*", "build", "dist", "_native", "*.egg-info", "*.pyc")
        shutil.copytree(ROOT, self.source, ignore=generated)
        output_of(sys.executable, "-m", "venv", folder / "venv")
        self.packages = next(folder.glob("venv/lib/*/site-packages"))
        (self.packages / "torch.pth").write_text(str(Path(torch.__file__).parents[1]))

    def install(self, what):
        return output_of(self.python, "-m", "pip", "install", "-v", what, env=self.env, cwd="/")

    def all_reduce(self, prelude=""):
        (self.folder / "store").unlink(missing_ok=True)
        body = f"    {prelude}{ALL_REDUCE}"
        results = run_ranks(body, self.folder, python=[self.python], env=self.env)
        assert_all_succeed(results)
        return "".join(output for _, output in results)

    def build_without_a_compiler(self, prelude=""):
        program = (
            f"import torch\nfrom mycoll._cli.main import main\n{prelude}\nexit(main(['build']))"
        )
        return run(self.python, "-c", program, env=self.env | {"CXX": "no-such-c++"}, cwd="/")


@pytest.mark.packaging
@pytest.mark.xdist_group("packaging")
def test_an_isolated_build_from_a_git_url_fits_the_users_torch(tmp_path):
    user = Installation(tmp_path)
    git = "git", "-C", user.source, "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in ["init"], ["add", "."], ["commit", "--message=test"]:
        output_of(*git, *arguments)

    assert "building for CPU only, because" in user.install(f"git+{user.source.as_uri()}")
    assert "compiling" not in user.all_reduce()
    assert "CPU only" in user.build_without_a_compiler().stdout
    assert "has a GPU" not in user.all_reduce("torch.cuda.device_count = lambda: 0")
    warned = user.all_reduce("torch.cuda.device_count = lambda: 1")
    assert warned.count("has a GPU, but mycoll was built for CPU tensors only, because") == 2
    assert "reinstall mycoll with `pip install" in warned

    upgraded = user.build_without_a_compiler("torch.__version__ = type(torch.__version__)('2.99')")
    assert upgraded.returncode == 1
    assert upgraded.stderr.splitlines()[-1] == (
        "mycoll: torch 2.99 needs a new adapter, but the compiler 'no-such-c++' does not start; "
        "install g++ or set CXX, then run `mycoll build`"
    )


@pytest.mark.packaging
@pytest.mark.xdist_group("packaging")
def test_a_wheel_built_from_the_sdist_without_torch_adapts_on_first_use(tmp_path):
    user = Installation(tmp_path)
    assert "found no torch" in output_of(sys.executable, "-m", "build", user.source, env=user.env)
    user.install(next(user.source.glob("dist/*.whl")))
    shutil.rmtree(user.source)

    assert user.all_reduce().count("compiling the adapter") == 1
    assert "compiling" not in user.all_reduce()
