"""How programs start and end."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from programs import assert_all_succeed, output_of, run, run_ranks


def test_import_torch_registers_the_name_and_loads_nothing():
    program = """
import sys, torch
assert "mycoll" in torch.distributed.Backend.backend_list
print(sorted(name for name in sys.modules if "mycoll" in name and "editable" not in name))
print("libmycoll" in open("/proc/self/maps").read())
"""
    lines = output_of(sys.executable, "-c", program).splitlines()
    assert lines == ["['mycoll', 'mycoll._registration']", "False"]


@pytest.mark.parametrize("autoload", ["0", "1"])
def test_import_mycoll_before_torch(autoload):
    program = "import mycoll, torch; print(torch.distributed.Backend.backend_list.count('mycoll'))"
    environment = {"TORCH_DEVICE_BACKEND_AUTOLOAD": autoload}
    assert output_of(sys.executable, "-c", program, env=environment) == "1\n"


def test_exit_without_destroying_the_group(tmp_path, device):
    body = """
        join()
        dist.all_reduce(torch.ones(1, device=device))
        work = dist.all_reduce(torch.ones(3_000_000, device=device), async_op=True)
        work.get_future().then(lambda done: done.value()[0] * 2)
        if rank == 0:  # Nobody joins this one.
            dist.all_reduce(torch.ones(1, device=device), async_op=True)
    """
    assert_all_succeed(run_ranks(body, tmp_path, device))


def test_a_rank_that_exits_still_delivers_what_it_sent(tmp_path, device):
    body = """
        join()
        tensor = torch.full((3_000_000,), 1.0 + rank, device=device)
        if rank == 0:
            dist.isend(tensor, 1)
        else:
            time.sleep(1)
            dist.recv(tensor, 0)
            assert tensor.unique().tolist() == [1]
    """
    assert_all_succeed(run_ranks(body, tmp_path, device))


def test_exit_handlers_may_communicate_and_daemon_threads_stay_quiet(tmp_path):
    body = """
        import atexit, threading
        os.environ |= {"MYCOLL_DEBUG": "none", "TORCH_FR_DUMP_ON_TIMEOUT": "0"}
        tensor = torch.ones(1)

        @atexit.register
        def outlive_rank_0():  # Or its thread would be right to complain.
            if rank == 1:
                try:
                    dist.recv(tensor, 0)
                except dist.DistBackendError:
                    pass

        atexit.register(lambda: print(dist.all_reduce(tensor) or tensor.item()))
        join()
        if rank == 0:
            threading.Thread(target=dist.recv, args=(torch.ones(1), 1), daemon=True).start()
            time.sleep(0.2)
    """
    assert run_ranks(body, tmp_path) == [(0, "2.0\n")] * 2


def test_receiving_into_a_view_before_the_first_send(tmp_path, device):
    body = """
        join()
        sent = torch.tensor([1.0 + rank] * 2).to(device)
        matrix = torch.zeros(2, 2).to(device)
        for work in [dist.irecv(matrix[:, 0], 1 - rank), dist.isend(sent, 1 - rank)]:
            work.wait()
        assert matrix.tolist() == [[2 - rank, 0]] * 2
    """
    assert_all_succeed(run_ranks(body, tmp_path, device))


def test_joining_again_through_the_same_store(tmp_path, device):
    body = """
        shared = dist.FileStore("kept", size)
        for backend in "mycoll", "cpu:mycoll,cuda:mycoll", "mycoll":
            dist.init_process_group(backend, store=shared, rank=rank, world_size=size)
            tensor = torch.ones(1, device=device)
            dist.all_reduce(tensor)
            assert tensor.item() == size
            time.sleep(0.2 * rank)
            dist.destroy_process_group()
    """
    assert_all_succeed(run_ranks(body, tmp_path, device))


def test_a_killed_rank_is_named_and_leaves_nothing_behind(tmp_path, device):
    if device == "cuda" and "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        pytest.skip("killing a client of MPS can take the others along")
    body = """
        join(seconds=6)
        tensor = torch.ones(1, device=device)
        dist.all_reduce(tensor)
        dist.barrier()
        if rank == 1 and os.fork() == 0:  # A child that outlives it must not hide its death.
            os.closerange(0, 3)
            time.sleep(8)
            os._exit(0)
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        dist.all_reduce(tensor)
        tensor.item()
        time.sleep(30)
    """
    before = set(Path("/dev/shm").iterdir())
    (status, output), (killed, its_output) = run_ranks(body, tmp_path, device)
    assert (status, killed) == (1, -signal.SIGKILL), its_output
    assert re.search(r"rank 1 exited while rank 0 waited for it in (CUDA )?call", output)
    # Tests that run meanwhile make files there too, through multiprocessing and torch.
    added = set(Path("/dev/shm").iterdir()) - before
    assert [file for file in added if not file.name.startswith(("sem.mp-", "torch_"))] == []


def test_the_stores_host_is_named_like_any_other_rank(tmp_path):
    body = """
        os.environ["MYCOLL_HOSTID"] = str(rank)
        notes = dist.FileStore("notes", size)
        if rank == 0:
            served = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
            notes.set("port", str(served.port))
            print(os.getpid(), flush=True)
        client = dist.TCPStore("127.0.0.1", int(notes.get("port")))
        dist.init_process_group("mycoll", store=client, rank=rank, world_size=size)
        for _ in range(100):
            dist.all_reduce(torch.ones(7))
        if rank == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        dist.barrier()
    """
    (_, pid), *survivors = run_ranks(body, tmp_path, size=3)
    for status, output in survivors:
        assert status == 1
        assert re.search(
            rf"DistBackendError: mycoll: rank 0 exited while .* It was pid {pid.strip()} on \S+, "
            r"and its last known call was call 100, all_reduce\(SUM\) of 7 float32",
            output,
        ), output
        assert re.search(r"call 100, all_reduce.* \(took .*\n.* 101, barrier \(unfinished", output)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("setting", "is_ended"),
    [
        ({}, True),
        ({"TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"}, False),
        ({"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1", "MYCOLL_ASYNC_ERROR_HANDLING": "off"}, False),
    ],
)
def test_a_failed_cuda_call_ends_the_process_before_its_result_is_used(tmp_path, setting, is_ended):
    body = """
        join()
        dist.all_reduce(torch.ones(1, device=device))  # The first would fail on the host.
        tensor = torch.ones(10 + rank, device=device)
        dist.all_reduce(tensor)
        print("used", tensor.tolist(), flush=True)
        dist.barrier()
    """
    for status, output in run_ranks(body, tmp_path, "cuda", env=setting):
        assert status == 1
        assert "ranks disagree on CUDA call 2" in output
        assert ("used" not in output, "ending the process" in output) == (is_ended,) * 2, output
        assert ("DistBackendError" in output) != is_ended


@pytest.mark.device("cuda")
def test_a_device_side_assert_is_named_before_the_timeout(tmp_path, device):
    program = """
        join(seconds=300)
        dist.all_reduce(tensor := torch.ones(4, device=device))
        if rank == 1:
            tensor[torch.tensor([9], device=device)]
            time.sleep(5)
            os._exit(0)
        dist.all_reduce(tensor)
        torch.cuda.synchronize()
    """
    (status, output), _ = run_ranks(program, tmp_path, device)
    assert status != 0
    assert "rank 1: a CUDA kernel failed: device-side assert triggered" in output


def test_a_rank_that_never_starts_is_named(tmp_path):
    status, output = run_ranks("rank == 1 or join(seconds=1)", tmp_path)[0]
    assert status == 1
    assert "DistBackendError: mycoll: rank 1 did not join the group within 1 s" in output


def test_a_rank_that_has_failed_before_the_others_came_is_named_with_its_reason(tmp_path):
    body = """
        notes = dist.FileStore("notes", size)
        if rank == 0:
            notes.get("failed")
            join(seconds=0.5)
        os.environ["MYCOLL_MAX_CTAS"] = "many"
        try:
            join(seconds=0.1)
        finally:
            notes.set("failed", "yes")
    """
    (_, told), (_, own) = run_ranks(body, tmp_path)
    assert "within 0.5 s; rank 1 last failed with: MYCOLL_MAX_CTAS is 'many'" in told
    assert "ValueError: mycoll: MYCOLL_MAX_CTAS is 'many'" in own


def test_a_tiny_dev_shm_is_enough(tmp_path):
    shrink = 'mount -t tmpfs -o size=4k none /dev/shm && exec "$@"'
    confined = ("unshare", "--map-root-user", "--mount", "sh", "-c", shrink, "-")
    if (probe := run(*confined, "true")).returncode != 0:
        pytest.skip(f"cannot make a mount namespace: {probe.stderr.strip()}")
    body = """
        join()
        tensor = torch.ones(20_000_000)
        dist.all_reduce(tensor)
        assert tensor.sum().item() == 40_000_000
    """
    assert_all_succeed(run_ranks(body, tmp_path, python=(*confined, sys.executable)))
