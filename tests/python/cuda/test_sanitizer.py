"""The kernels under NVIDIA's compute-sanitizer, on good calls and on failing ones."""

import os
import shutil

import pytest

from programs import ROOT, assert_all_succeed, run_ranks

PROGRAM = """
    import mycoll
    from scenario import COLLECTIVES, Scenario
    from world import Rank

    join(seconds=300)
    me = Rank(rank, size, torch.device("cuda", torch.cuda.current_device()))
    os.environ |= {"MYCOLL_MAX_CTAS": "2", "MYCOLL_EXECUTOR": "fused"}
    for settings in (
        {"MYCOLL_ALGO": "oneshot"},
        {"MYCOLL_ALGO": "twoshot", "MYCOLL_PROTO": "ll128"},
        {"MYCOLL_EXECUTOR": "stream"},
        {"MYCOLL_TRANSPORTS": "shm"},
        {"MYCOLL_ALGO": "ring", "MYCOLL_HOSTID": str(rank)},
        {"MYCOLL_ALGO": "tree", "MYCOLL_HOSTID": str(rank // 2), "MYCOLL_PROTO": "ll128"},
    ):
        # Through PCIe, only calls with several passes for each lane are throttled.
        pcie = {"pcie_fence_ns": 0, "pcie_slot_limit": 4096}
        group = me.new_group(env=settings, ll_flag_bits=2, **pcie)
        for name in COLLECTIVES:
            Scenario(name, torch.float32, 304).check(me, group)
            Scenario(name, torch.bfloat16, 70_001, offset=1).check(me, group)
        for dtype in torch.int8, torch.bfloat16:
            Scenario("all_reduce", dtype, 70_001, "MAX").check(me, group)

    group = me.new_group(cuda_zero_copy_from=1)
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(mycoll.allocator())):
        shared = torch.ones(70_001, device=device)
    for _ in range(4):
        dist.all_reduce(shared, group=group)
        assert shared.min() == shared.max()

    for count in 100, 70_001:
        with me.doomed_group() as group:
            dist.all_reduce(torch.ones(count + rank, device=device), group=group)
            torch.cuda.synchronize()
            assert group._get_backend(me.device)._has_failed()
    dist.destroy_process_group()
"""


@pytest.mark.cuda
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
@pytest.mark.parametrize("size", [2, 3])
def test_the_kernels_pass(tmp_path, tool, size):
    if not shutil.which("compute-sanitizer") or "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        pytest.skip("it needs compute-sanitizer, and no MPS")
    options = [f"--tool={tool}", "--error-exitcode=9", "--report-api-errors=no", "--print-limit=5"]
    options.append("--show-backtrace=device")
    if tool != "initcheck":  # initcheck must also see torch's kernels, which write the tensors.
        options.append("--kernel-name=kns=mycoll")
    env = {
        "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",  # One cudaMalloc per tensor, for exact bounds.
        "PYTHONPATH": f"{ROOT}/tests/python/support:{os.environ['PYTHONPATH']}",
    }
    prefixes = [("compute-sanitizer", *options)] * size
    results = run_ranks(PROGRAM, tmp_path, "cuda", size, env=env, prefixes=prefixes)
    assert_all_succeed(results)
    assert all(" SUMMARY: 0 " in output for _, output in results)
