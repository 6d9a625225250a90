"""Run the distributed_test suite that ships in the torch wheel against any backend.

    BACKEND=mycoll GATE_AS=gloo WORLD_SIZE=3 python torch_suite.py [NAME... | -k REGEX]

The suite gates many tests on the backend's name. GATE_AS ("gloo", or "mpi" for the
all-to-all tests) is the name it sees, while every group really runs BACKEND.
CPU only: with fewer GPUs than ranks the suite skips everything, so GPUs are hidden.
Needs `expecttest`. Exits 1 on any failure, and when no test passed.
"""

# ruff: noqa: E402

import os
import re
import sys
import unittest

# Ranks import this file again, so the set-up stands at module level, ahead of torch.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.setdefault("WORLD_SIZE", "2")
os.environ.setdefault("OMP_NUM_THREADS", "1")
REAL = os.environ.setdefault("SUITE_REAL_BACKEND", os.environ.get("BACKEND", "mycoll"))
SEEN = os.environ["BACKEND"] = os.environ.get("GATE_AS", "gloo")

import torch
import torch.distributed as dist

real_init, real_new_group = dist.init_process_group, dist.new_group


def init_process_group(backend=None, *args, **kwargs):
    return real_init(REAL if backend == SEEN else backend, *args, **kwargs)


def new_group(ranks=None, timeout=None, backend=None, *args, **kwargs):
    return real_new_group(ranks, timeout, REAL if backend == SEEN else backend, *args, **kwargs)


dist.init_process_group, dist.new_group = init_process_group, new_group

from torch.testing._internal.distributed import distributed_test as suite


class Upstream(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        server = torch.multiprocessing.get_context("forkserver")
        server.set_forkserver_preload(["torch._dynamo", "mycoll._torch.joining", suite.__name__])

        def process(target, name, args, kwargs=None):
            # The fork server outlives a test, so each rank is handed this test's environment.
            return server.Process(
                target=rank_main, name=name, args=(dict(os.environ), target, args, kwargs or {})
            )

        self._start_processes(process)

    def run_test(self, *args, **kwargs):
        assert dist.get_backend() == REAL, f"ranks run {dist.get_backend()}, not {REAL}"
        return super().run_test(*args, **kwargs)


def rank_main(environment, target, args, kwargs):
    os.environ.update(environment)
    suite.INIT_METHOD = environment.get("INIT_METHOD", suite.INIT_METHOD)
    target(*args, **kwargs)


def main(arguments):
    names = unittest.TestLoader().getTestCaseNames(Upstream)
    if arguments[:1] == ["-k"]:
        names = [name for name in names if re.search(arguments[1], name)]
    elif arguments:
        names = arguments
    counts = {"passed": 0, "failed": 0, "skipped": 0}
    for name in names:
        result = unittest.TestResult()
        unittest.TestSuite([Upstream(name)]).run(result)
        faults = result.errors + result.failures
        state = "failed" if faults else "skipped" if result.skipped else "passed"
        counts[state] += 1
        print(state, name, *(note for _, note in (faults or result.skipped)[:1]), flush=True)
    print(", ".join(f"{count} {state}" for state, count in counts.items()))
    return int(counts["failed"] > 0 or counts["passed"] == 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
