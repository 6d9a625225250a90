"""The kernels under NVIDIA's compute-sanitizer, on good calls and on failing ones."""

import os
import shutil
from pathlib import Path

import pytest

from programs import assert_all_succeed, run_ranks

PROGRAM = """
    from scenario import COLLECTIVES, Scenario
    from world import Rank

    join(seconds=300)
    me = Rank(rank, size, torch.device("cuda", torch.cuda.current_device()))
    for hosts, algorithm in ("aa", "oneshot"), ("aa", "twoshot"), ("ab", "ring"):
        settings = {"MYCOLL_HOSTID": hosts[rank], "MYCOLL_ALGO": algorithm, "MYCOLL_MAX_CTAS": "2"}
        group = me.new_group(env=settings, ll_flag_bits=2)
        for name in COLLECTIVES if algorithm != "twoshot" else ["all_reduce", "broadcast"]:
            Scenario(name, torch.float32, 301).check(me, group)
            Scenario(name, torch.bfloat16, 70_001, offset=1).check(me, group)
        Scenario("all_reduce", torch.int8, 70_001, "MAX").check(me, group)
    for count in 100, 70_001:
        with me.doomed_group() as group:
            dist.all_reduce(torch.ones(count + rank, device=device), group=group)
            torch.cuda.synchronize()
            assert group._get_backend(me.device)._has_failed()
    dist.destroy_process_group()
"""


@pytest.mark.cuda
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_the_kernels_pass(tmp_path, tool):
    if not shutil.which("compute-sanitizer") or "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        pytest.skip("it needs compute-sanitizer, and no MPS")
    options = [f"--tool={tool}", "--error-exitcode=9", "--report-api-errors=no", "--print-limit=5"]
    if tool != "initcheck":  # That one must see torch's kernels write the tensors.
        options.append("--kernel-name=kns=mycoll")
    env = {
        "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",  # So that each tensor has bounds of its own.
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), os.environ["PYTHONPATH"]]),
    }
    results = run_ranks(
        PROGRAM, tmp_path, "cuda", env=env, prefixes=[("compute-sanitizer", *options)] * 2
    )
    assert_all_succeed(results)
    assert all(" SUMMARY: 0 " in output for _, output in results)
