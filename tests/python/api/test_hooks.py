"""What torch's own tools rely on: results of Work, hooks, estimates and the flight recorder."""

import pickle
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import OpType, WorkResult

import mycoll
from programs import assert_all_succeed, run_ranks
from waiting import wait_until

pytestmark = pytest.mark.ranks(2, 2)

needs_flight_recorder = pytest.mark.skipif(
    not hasattr(torch._C._distributed_c10d, "FlightRecorderHook"),
    reason="this torch records only the calls of its own backends",
)


def result_of(work):
    return WorkResult(work.get_future_result().wait())


def exchange(rank, group, tensor):
    peer = 1 - rank.index
    with dist._coalescing_manager(group, rank.device, async_ops=True) as batch:
        dist.isend(tensor, peer, group)
        dist.irecv(tensor.clone(), peer, group)
    return batch.works[0]


def test_a_result_comes_only_when_the_call_has_ended(rank):
    tensor = rank.tensor([1.0])
    with rank.passing_group() as group:
        dist.all_reduce(tensor, group=group)
        assert result_of(exchange(rank, group, tensor)) == WorkResult.SUCCESS
        if rank.index == 1:
            dist.recv(torch.zeros(1), 0)
        work = dist.all_reduce(tensor, group=group, async_op=True)
        result = work.get_future_result()
        if rank.index == 0:
            time.sleep(0.2)
            assert not result.done()
            dist.send(torch.zeros(1), 1)
        assert result_of(work) == WorkResult.SUCCESS


@pytest.mark.parametrize("is_batch", [False, True])
def test_a_result_tells_a_timeout(rank, is_batch):
    tensor = rank.tensor([1.0])
    with rank.doomed_group() as group:
        dist.barrier()
        group._get_backend(rank.device)._set_timeout(timedelta(seconds=0.3))
        if rank.index == 0:
            if is_batch:
                work = exchange(rank, group, tensor)
                work.get_future()  # So that a receive on the CPU counts as awaited.
            else:
                work = dist.all_reduce(tensor, group=group, async_op=True)
            assert result_of(work) == WorkResult.TIMEOUT
            assert not work.is_success()


def test_the_completion_hook_sees_each_call(rank):
    seen, tensor = [], rank.tensor([1.0])
    with rank.passing_group() as group:
        group._register_on_completion_hook(seen.append)
        dist.all_reduce(tensor, group=group)
        tensor.item()
        time.sleep(0.3 * rank.index)
        dist.all_reduce(tensor, group=group, async_op=True)
        dist.broadcast(tensor, 0, group)
        group._wait_for_pending_works()
        seen.sort(key=lambda info: info.seq)
        assert [(info.seq, info.op_type) for info in seen] == [
            (1, OpType.ALLREDUCE),
            (2, OpType.ALLREDUCE),
            (3, OpType.BROADCAST),
        ]
        for info in seen:
            assert timedelta() < info.active_duration <= info.time_finished - info.time_started
        assert rank.index == 1 or seen[1].active_duration > timedelta(seconds=0.1)


@pytest.mark.device("cpu")
@pytest.mark.parametrize("has_failed", [False, True])
def test_a_hook_does_not_hold_up_destroying(rank, has_failed):
    with rank.doomed_group() as group:
        group._register_on_completion_hook(lambda info: None)
        dist.irecv(torch.zeros(1), 1 - rank.index, group)
        dist.barrier()
        if has_failed:
            group.abort()
        began = time.monotonic()
    assert time.monotonic() - began < 30


@pytest.mark.device("cpu")
def test_a_results_callback_may_wait_for_its_own_call(rank):
    time.sleep(0.1 * rank.index)
    work = dist.all_reduce(torch.ones(1), async_op=True)
    work.get_future()
    assert work.get_future_result().then(lambda _: work.wait()).wait()


@pytest.mark.device("cuda")
def test_hooks_and_results_leave_a_capture_alone(rank):
    seen, tensor = [], rank.tensor([1.0])
    with rank.passing_group() as group:
        group._register_on_completion_hook(seen.append)
        dist.all_reduce(tensor, group=group)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work = dist.all_reduce(tensor, group=group, async_op=True)
            work.get_future_result()
            work.wait()
            time.sleep(0.2)  # Meanwhile, the first call's event is polled.
        graph.replay()
        assert tensor.item() == 4
        wait_until(lambda: len(seen) == 2)


def test_an_estimate_prices_calls_and_runs_none(rank):
    def estimate(call, *counts):
        tensors = [torch.ones(count, device=rank.device) for count in counts]
        with dist._time_estimator(group, rank.device) as estimator:
            for tensor in tensors:
                if work := call(tensor):
                    work.wait()
        assert all(tensor.max() == 1 for tensor in tensors)
        return estimator.estimated_time

    calls = (
        lambda tensor: dist.all_reduce(tensor, group=group),
        lambda tensor: dist.all_to_all_single(tensor + 0, tensor, group=group, async_op=True),
        lambda tensor: dist.scatter(tensor, [tensor + 0] * 2 * (1 - rank.index), 0, group),
        lambda tensor: dist.isend(tensor, 1 - rank.index, group),
    )
    with rank.passing_group() as group:
        for call in calls:
            small, large = estimate(call, 64), estimate(call, 1 << 22)
            assert 0 < small < large < 1e6
            assert estimate(call, 64, 1 << 22) == pytest.approx(small + large, rel=1e-3)
        with pytest.raises(ZeroDivisionError):
            estimate(lambda tensor: 1 / 0, 1)
        assert mycoll.history(group) == []
        dist.all_reduce(tensor := rank.tensor([1.0]), group=group)
        assert tensor.item() == 2


@needs_flight_recorder
def test_the_flight_recorder_shows_true_states(rank):
    def states():
        trace = pickle.loads(torch._C._distributed_c10d._dump_fr_trace(backend="mycoll"))
        ours = [one for one in trace["entries"] if one["process_group"][0] == group.group_name]
        return [entry["state"] for entry in ours]

    tensor = rank.tensor([1.0])
    with rank.passing_group() as group:
        dist.all_reduce(tensor, group=group)
        dist.all_reduce(tensor, group=group, async_op=True)
        exchange(rank, group, tensor)
        wait_until(lambda: states() == ["completed"] * 4)
        if rank.index == 1:
            dist.recv(torch.zeros(1), 0)
        dist.all_reduce(tensor, group=group, async_op=True)
        if rank.index == 0:
            time.sleep(0.2)
            assert states()[4:] == ["scheduled"]
            dist.send(torch.zeros(1), 1)
        wait_until(lambda: states() == ["completed"] * 5)


@needs_flight_recorder
def test_a_fault_dumps_the_flight_recorder_before_the_process_ends(tmp_path, device):
    body = """
        join()
        dist.all_reduce(tensor := torch.ones(1, device=device))
        tensor.item()
        time.sleep(0.2)
        dist.all_reduce(tensor := torch.ones(1 + rank, device=device))
        tensor.cpu()
    """
    env = {"TORCH_FR_DUMP_TEMP_FILE": f"{tmp_path}/trace_"}
    assert [status for status, _ in run_ranks(body, tmp_path, device, env=env)] == [1, 1]
    for rank in 0, 1:
        (dump,) = tmp_path.glob(f"trace_*{rank}")
        entries = pickle.loads(dump.read_bytes())["entries"]
        assert [entry["state"] for entry in entries] == ["completed", "scheduled"]
        assert entries[1]["input_sizes"] == [[1 + rank]]


@needs_flight_recorder
def test_a_dump_that_torch_gives_up_on_does_not_crash_the_exit(tmp_path):
    body = """
        join()
        try:
            dist.all_reduce(torch.ones(1 + rank))
        except dist.DistBackendError:
            dist.destroy_process_group()
    """
    env = {
        "TORCH_FR_DUMP_TEMP_FILE": f"{tmp_path}/trace_",
        "TORCH_FR_WAIT_TIMEOUT_DUMP_MILSEC": "50",
    }
    results = run_ranks(body, tmp_path, env=env)
    assert_all_succeed(results)
    assert all("did not finish within 50 ms" in output for _, output in results)


def test_the_exit_does_not_take_a_programs_own_import_for_a_dump(tmp_path):
    (tmp_path / "server.py").write_text("import __main__ as m; m.serves.set(); m.time.sleep(999)")
    body = """
        import threading
        from mycoll._torch import flight_recorder
        flight_recorder.MOST_SECONDS, serves = 999, threading.Event()
        join()
        threading.Thread(target=__import__, args=["server"], daemon=True).start()
        serves.wait()
    """
    assert_all_succeed(run_ranks(body, tmp_path, size=1))


@pytest.mark.device("cpu")
def test_a_group_without_gpu_memory_can_be_suspended_too(rank):
    with rank.passing_group() as group:
        backend = group._get_backend(rank.device)
        backend.suspend()
        assert backend.memory_stats() == {"suspend": 0, "suspended": 1, "persist": 0, "total": 0}
        dist.all_reduce(tensor := rank.tensor([1]), group=group)
        backend.resume()
        assert (tensor.item(), backend.memory_stats()["suspended"]) == (2, 0)


@pytest.mark.device("cuda")
def test_torchs_cpp_side_gets_the_zero_copy_allocator(rank):
    backend = dist.group.WORLD._get_backend(rank.device)
    allocator = torch._C._distributed_c10d.Backend.mem_allocator.fget(backend)
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(allocator)):
        dist.all_reduce(tensor := rank.tensor([1]))
    assert (tensor.item(), len(pool.snapshot())) == (2, 1)
