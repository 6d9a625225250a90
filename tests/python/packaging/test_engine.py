"""Builds and runs the engine's GoogleTest suite: under the sanitizers, and over Soft-RoCE."""

import fnmatch
import os
import platform
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import mycoll
from mycoll._torch import loader
from programs import ROOT, output_of, run

pytestmark = pytest.mark.engine
uses_plain_build = pytest.mark.xdist_group("plain build")

RDMA_TESTS = [
    "*/ib",
    "Proxy.*",
    "Negotiation.*",
    "VerbsFaults.*",
    "ManyHosts/*/ab",
    "ManyHosts/*/abab",
    "Faults.*Left*",
]


def build_natively(sanitizers=""):
    options = [
        "-DCMAKE_BUILD_TYPE=Release",
        f"-DMYCOLL_VERBS={loader.load().is_built_with_verbs()}",
        f"-DMYCOLL_SANITIZE={sanitizers}",
    ]
    if not sanitizers:  # The very library that Python uses.
        options.append(
            f"-DMYCOLL_BUILT_ENGINE={Path(mycoll.__file__).parent}/_native/libmycoll_engine.so"
        )
    return build_tests(sanitizers.replace(",", "-") or "plain", *options)


def build_tests(name, *options):
    folder = ROOT / "build" / f"tests-{name}"
    output_of("cmake", "-GNinja", "-S", ROOT, "-B", folder, "-DMYCOLL_TESTS=ON", *options)
    output_of(
        "cmake",
        "--build",
        folder,
        "--target",
        "engine_tests",
        "--parallel",
        str(len(os.sched_getaffinity(0))),
    )
    return folder / "tests/cpp/engine_tests"


@pytest.mark.parametrize(
    "sanitizers", [pytest.param("", marks=uses_plain_build), "address,undefined", "thread"]
)
def test_engine(sanitizers):
    # Older sanitizers crash at random under the address randomisation of newer kernels.
    fixed_addresses = ["setarch", platform.machine(), "--addr-no-randomize"]
    prefix = fixed_addresses if run(*fixed_addresses, "true").returncode == 0 else []
    options = ["--gtest_brief=1", *(["--gtest_filter=-AtScale.*"] if sanitizers else [])]
    assert "[  PASSED  ]" in output_of(*prefix, build_natively(sanitizers), *options)


@pytest.mark.skipif(platform.machine() == "aarch64", reason="the other tests run on Arm here")
def test_engine_on_an_emulated_arm_processor(unavailable):
    triple = "aarch64-linux-gnu"
    if not shutil.which(f"{triple}-g++") or not shutil.which("qemu-aarch64"):
        unavailable(f"it needs Debian's g++-{triple} and qemu-user")
    program = build_tests(
        "arm",
        *("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64", "-DCMAKE_CXX_FLAGS=-O1"),
        *(f"-DCMAKE_CXX_COMPILER={triple}-g++", f"-DCMAKE_C_COMPILER={triple}-gcc"),
    )
    emulator = "qemu-aarch64", "-L", f"/usr/{triple}"
    options = "--gtest_brief=1", "--gtest_filter=-AtScale.*"
    assert "[  PASSED  ]" in output_of(*emulator, program, *options)


@uses_plain_build
def test_verbs_against_the_kernels_own_stack(unavailable):
    if not loader.load().is_built_with_verbs():
        unavailable("mycoll was built without rdma-core's headers")
    if Path(sys.prefix).is_relative_to("/tmp") and not Path(sys.prefix).is_relative_to(ROOT):
        unavailable(f"the guest has a /tmp of its own, and so cannot see {sys.prefix}")
    suite = shlex.join([str(build_natively()), f"--gtest_filter={':'.join(RDMA_TESTS)}"])
    job = shlex.join([sys.executable, "tests/python/support/rdma_job.py"])
    # Side by side, since the job spends most of its time importing torch.
    script = f"{job} >/tmp/job 2>&1 & {suite}; a=$?; wait $!; b=$?; cat /tmp/job; exit $((a | b))"
    result = run(ROOT / "tools/with-soft-roce", "bash", "-c", script, cwd=ROOT, timeout=900)
    if result.returncode == 125:
        unavailable(result.stderr.strip())
    output = result.stdout + result.stderr
    assert result.returncode == 0, output
    assert "SKIPPED" not in output
    passed = re.findall(r"OK \] (\S+)", output)
    assert [pattern for pattern in RDMA_TESTS if not fnmatch.filter(passed, pattern)] == []
    assert len(re.findall(r"OK \] Transports/Links\.\w+/ib", output)) >= 5

    for device in "rxe0", "rxe1":
        assert f"rank 0 reaches rank 1 for CPU tensors by ib on {device}:1 (RoCE, GID 1)" in output
    assert re.search(r"rank 1 falls back to TCP .* with `ulimit -l` at only 64 KiB", output), output
    for rank in 0, 1:
        assert re.search(rf"rank {rank} was told: .*rank 2 exited while", output), output
