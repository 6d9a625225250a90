"""What profilers see, and how long Work says it took."""

import json
import tempfile
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile
from torch.utils import cpp_extension

from mycoll._cli.bench.cases import all_gather_single
from mycoll._torch import loader
from programs import ROOT, assert_all_succeed, output_of, run_ranks
from waiting import wait_until

pytestmark = pytest.mark.ranks(2, 2)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.one_host
def test_the_profiler_shows_name_size_and_algorithm(rank, is_async):
    small, large = (torch.ones(shape, device=rank.device) for shape in ((2, 8), 1 << 24))
    ring, two_shot = (rank.group({"MYCOLL_ALGO": name}) for name in ("ring", "twoshot"))
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        works = [
            dist.all_reduce(small, async_op=is_async),
            dist.all_reduce(large, group=two_shot, async_op=is_async),
            all_gather_single(large[:32], small.view(-1), ring, is_async),
            dist.all_to_all_single(small + 0, small, group=ring, async_op=is_async),
            [dist.isend, dist.irecv][rank.index](small + 0, 1 - rank.index),
        ]
        for work in filter(None, works):
            work.wait()
    events = [event for event in profiler.events() if event.name.startswith("mycoll:")]
    assert [(event.name, event.input_shapes, event.kwinputs) for event in events] == [
        ("mycoll:all_reduce", [[2, 8]], {"bytes": 64, "algorithm": "oneshot"}),
        ("mycoll:all_reduce", [[1 << 24]], {"bytes": 1 << 26, "algorithm": "twoshot"}),
        ("mycoll:all_gather", [[16]], {"bytes": 128, "algorithm": "ring"}),
        ("mycoll:all_to_all", [[2, 8]], {"bytes": 64, "algorithm": "oneshot"}),
        (f"mycoll:{('send', 'recv')[rank.index]}", [[2, 8]], {"bytes": 64, "algorithm": ""}),
    ]


def test_traces_have_the_events_that_tools_for_nccl_read(rank):
    tensor = torch.ones(6, dtype=torch.bfloat16, device=rank.device)
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
        dist.all_reduce(tensor)
        all_gather_single(tensor.repeat(2), tensor, async_op=True).wait()
        dist.all_to_all_single(
            tensor.new_empty(2 + 8 * rank.index), tensor, [1 + 4 * rank.index] * 2, [1, 5]
        )
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        events = json.loads(Path(file.name).read_text())["traceEvents"]
    fields = "Collective name", "In msg nelems", "Out msg nelems", "Group size", "dtype"
    recorded = [event["args"] for event in events if event.get("name") == "record_param_comms"]
    assert [tuple(arguments[field] for field in fields) for arguments in recorded] == [
        ("allreduce", 6, 6, 2, "BFloat16"),
        ("_allgather_base", 6, 12, 2, "BFloat16"),
        ("all_to_allv", 6, 2 + 8 * rank.index, 2, "BFloat16"),
    ]
    assert recorded[2]["In split size"] == "[1, 5]"


@pytest.mark.device("cpu")
def test_an_async_call_is_shown_and_timed_until_it_ends(rank):
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        if rank.index == 1:
            dist.recv(torch.zeros(1), 0)
            time.sleep(0.1)
        work = dist.all_reduce(torch.ones(1), async_op=True)
        if rank.index == 0:
            with pytest.raises(RuntimeError, match="no duration until it is complete"):
                work._get_duration()
            dist.send(torch.zeros(1), 1)
        work.wait()
    (event,) = (event for event in profiler.events() if "mycoll:all_reduce" in event.name)
    if rank.index == 0:
        assert min(work._get_duration(), event.time_range.elapsed_us() / 1000) >= 100


@pytest.mark.device("cpu")
def test_ending_a_profiled_call_needs_no_gil(rank):
    tensor = torch.ones(1)
    with profile(), torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        for _ in range(300):
            work = dist.all_reduce(tensor, dist.ReduceOp.AVG, async_op=True)
            sum(range(20_000))
            work.get_future().wait()
    assert tensor.item() == 1


@pytest.mark.device("cuda")
def test_cuda_work_is_timed_on_request(rank):
    group, tensor = rank.new_group(), rank.tensor([1.0])
    with pytest.raises(RuntimeError, match="_enable_collectives_timing"):
        dist.all_reduce(tensor, group=group, async_op=True)._get_duration()
    group._enable_collectives_timing()
    dist.barrier(group)
    time.sleep(0.3 * rank.index)
    began = time.monotonic()
    work = dist.all_reduce(tensor, group=group, async_op=True)
    wait_until(work.is_completed)
    assert 100 * (1 - rank.index) < work._get_duration() < 1000 * (time.monotonic() - began)
    dist.destroy_process_group(group)


@pytest.mark.device("cuda")
def test_small_coalesced_calls_are_one_kernel(rank):
    tensors = list(torch.ones(10, 256, device=rank.device))
    group = rank.group({"MYCOLL_EXECUTOR": "fused"})
    dist.all_reduce(tensors[0], group=group)
    torch.cuda.synchronize()
    with profile() as profiler:
        with dist._coalescing_manager(group):
            for tensor in tensors:
                dist.all_reduce(tensor, group=group)
        torch.cuda.synchronize()
    names = [event.name for event in profiler.events() if event.device_type.name == "CUDA"]
    assert sum(name.startswith("ncclKernel_mycoll_") for name in names) == 1, names
    assert "mycoll:all_reduce" in names


def test_nvtx_ranges(tmp_path, device):
    headers = Path(cpp_extension.CUDA_HOME or "", "include")
    if not (headers / "nvtx3").is_dir() or not loader.load().is_built_with_cuda():
        pytest.skip("needs the CUDA toolkit's NVTX headers")
    listener, source = tmp_path / "listener.so", ROOT / "tests/cpp/support/nvtx_listener.cc"
    output_of("c++", "-shared", "-fPIC", f"-I{headers}", source, "-o", listener)
    body = """
        join()
        dist.all_reduce(torch.ones(2, device=device))
        dist.broadcast(torch.ones(3, device=device), 0, async_op=True).wait()
    """
    results = run_ranks(body, tmp_path, device, env={"NVTX_INJECTION64_PATH": str(listener)})
    assert_all_succeed(results)
    assert [line for line in results[0][1].splitlines() if line.startswith("nvtx ")] == [
        "nvtx mycoll:all_reduce (8 bytes, oneshot)",
        "nvtx end",
        "nvtx mycoll:broadcast (12 bytes, oneshot)",
        "nvtx end",
    ]
