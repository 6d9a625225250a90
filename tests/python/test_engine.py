"""Builds and runs the engine's GoogleTest suite, plain and under the sanitizers."""

import os
import platform

import pytest

from programs import ROOT, output_of, run

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("sanitizers", ["", "address,undefined", "thread"])
def test_engine(sanitizers):
    folder = ROOT / "build" / f"tests-{sanitizers.replace(',', '-') or 'plain'}"
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DMYCOLL_TESTS=ON", f"-DMYCOLL_SANITIZE={sanitizers}"]
    output_of("cmake", "-GNinja", "-S", ROOT, "-B", folder, *options)
    output_of("cmake", "--build", folder, "--parallel", str(len(os.sched_getaffinity(0))))

    # Older sanitizers crash at random under the address randomisation of newer kernels.
    fixed_addresses = ["setarch", platform.machine(), "--addr-no-randomize"]
    prefix = fixed_addresses if run(*fixed_addresses, "true").returncode == 0 else []
    assert "[  PASSED  ]" in output_of(
        *prefix, folder / "tests/cpp/engine_tests", "--gtest_brief=1"
    )
