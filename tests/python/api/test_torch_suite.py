"""Runs PyTorch's own backend tests. support/torch_suite.py says how to run them by hand."""

import re
import sys

import pytest

from programs import ROOT, run

pytestmark = pytest.mark.torch_suite

# Keep in step with the table in docs/support.md.
EXPECTED_FAILURES = {"test_get_backend", "test_ddp_logging_data_cpu"}


@pytest.mark.parametrize(
    ("gate", "pattern", "least_passed"), [("gloo", ".", 80), ("mpi", "all_to_all(?!.*cuda)", 10)]
)
def test_three_ranks(gate, pattern, least_passed):
    suite = ROOT / "tests/python/support/torch_suite.py"
    environment = {"BACKEND": "mycoll", "GATE_AS": gate, "WORLD_SIZE": "3"}
    report = run(sys.executable, suite, "-k", pattern, env=environment, timeout=1200).stdout
    assert set(re.findall(r"^failed (\w+)", report, re.MULTILINE)) <= EXPECTED_FAILURES, report
    assert int(re.search(r"^(\d+) passed, ", report, re.MULTILINE)[1]) >= least_passed
