"""Which compilers a build chooses, and what it says if it finds none."""

import sys
import sysconfig

import pytest

from build_support import architectures, compiler, toolkit

CUDA_12 = {50, 60, 70, 72, 75, 80, 86, 89, 90}
CUDA_13 = {75, 80, 86, 89, 90, 100, 103, 110, 120, 121}
ALL_OF_CUDA_12 = "70-real 80-real 90-real 90-virtual"


@pytest.mark.parametrize(
    ("wish", "supported", "present", "expected"),
    [
        ("", CUDA_12, [], ALL_OF_CUDA_12),
        (" ", CUDA_13, [], "75-real 80-real 90-real 100-real 110-real 120-real 120-virtual"),
        ("", CUDA_13, [90, 86], "86-real 90-real 75-virtual"),
        ("", CUDA_12, [120], ALL_OF_CUDA_12),
        ("All", CUDA_12, [90], ALL_OF_CUDA_12),
        ("8.6", CUDA_13, [90], "86-real"),
        ("6.0 7.0;9.0a, 9.0+PTX\n", CUDA_13, [], "90-real 90-virtual"),
        ("Volta;ampere", CUDA_12, [], "70-real 70-virtual 80-real 86-real 86-virtual"),
    ],
)
def test_architectures(wish, supported, present, expected):
    assert architectures.choose(wish, supported, present) == expected.split()


@pytest.mark.parametrize(
    ("wish", "message"), [("sm90", "has 'sm90'"), ("6.1", "must include one of 7.0, 7.2")]
)
def test_bad_architectures(wish, message):
    with pytest.raises(ValueError, match=f"TORCH_CUDA_ARCH_LIST .*{message}"):
        architectures.choose(wish, CUDA_12)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Hides this machine's toolkits, and gives a function that puts a mock of one in a folder."""
    monkeypatch.setenv("PATH", str(tmp_path / "on path/bin"))
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.delenv("CUDA_PATH", raising=False)
    monkeypatch.setattr(toolkit, "SYSTEM_PREFIX", tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "packages")])

    def install(folder, release):
        nvcc = tmp_path / folder / "bin/nvcc"
        nvcc.parent.mkdir(parents=True)
        nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V1'\n")
        nvcc.chmod(0o755)
        return nvcc

    return install


@pytest.mark.usefixtures("install")
@pytest.mark.parametrize(
    ("torch", "driver", "is_fetched"),
    [
        ((13, 2), (13, 0), True),
        ((13, 0), None, True),
        (None, None, True),
        (None, (12, 8), False),
        ((12, 8), (13, 0), False),
    ],
)
def test_without_a_toolkit_cuda_13_is_fetched(torch, driver, is_fetched):
    assert toolkit.requirements(torch, driver) == (toolkit.PYPI_PACKAGES if is_fetched else [])


def test_a_toolkit_newer_than_the_driver_is_the_last_resort_unless_named(install, monkeypatch):
    newer, driver = install("cuda", "13.2"), (13, 0)
    assert toolkit.find(driver).nvcc == newer
    assert toolkit.requirements((13, 0), driver) == toolkit.PYPI_PACKAGES
    fetched = install("packages/nvidia/cu13", "13.0")
    assert toolkit.find(driver).nvcc == fetched
    monkeypatch.setenv("CUDA_HOME", str(newer.parents[1]))
    assert toolkit.find(driver).nvcc == newer
    assert toolkit.requirements((13, 0), driver) == []


def test_a_toolkit_that_is_too_old_gives_way_to_the_fetched_one(install, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(install("old", "11.8").parents[1]))
    assert toolkit.requirements((13, 0), (13, 0)) == toolkit.PYPI_PACKAGES
    fetched = install("packages/nvidia/cu13", "13.0")
    assert toolkit.find((13, 0)).nvcc == fetched


def test_a_toolkit_that_the_driver_cannot_run_is_passed_over(install):
    newest = install("on path", "13.1")
    assert toolkit.find((13, 0)).nvcc == toolkit.find(None).nvcc == newest
    with pytest.raises(toolkit.NoToolkitError, match="is for CUDA 13, but the driver for 12"):
        toolkit.find((12, 8))
    older = install("cuda-12.4", "12.4")
    assert toolkit.find((12, 8)) == toolkit.Toolkit(older, (12, 4))


def test_a_cuda_home_that_does_not_exist_turns_cuda_off(install, monkeypatch, tmp_path):
    install("on path", "13.0")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "none"))
    assert toolkit.requirements((13, 0), (13, 0)) == []
    with pytest.raises(toolkit.NoToolkitError, match="none, which does not exist"):
        toolkit.find((13, 0))


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("no-such-c++", r"there is no C\+\+ compiler 'no-such-c\+\+'; run `sudo \w+ install \S+`"),
        ("false", r"false cannot compile C\+\+20; install g\+\+ 11 or later, and set CXX to it"),
        ("true", r"Python's headers are missing; run `sudo \w+ install python3\.\d+-dev\w*`"),
    ],
)
def test_a_missing_compiler_or_header_is_one_line(name, line, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", name)
    monkeypatch.setattr(sysconfig, "get_path", lambda _name: tmp_path)
    with pytest.raises(SystemExit, match=f"^mycoll: {line}$"):
        compiler.check()
