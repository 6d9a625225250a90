"""Faults of the network, and suspension, which only delay a job."""

import os
import re
import textwrap

import pytest

from benchmarks.suite.namespaces import (
    cable_in_a_ring,
    switched_hosts,
    unconnected_hosts,
    why_no_namespaces,
)
from programs import ROOT, assert_all_succeed, run_ranks

HELPERS = """
import subprocess, threading, mycoll
from resets import reset_connections

def set_link(name, state):
    subprocess.run(["ip", "link", "set", name, state], check=True)

def bytes_sent(name):
    return int(open(f"/sys/class/net/{name}/statistics/tx_bytes").read())

def check_sums(count=3):
    for step in range(count):
        dist.all_reduce(total := torch.arange(300_000, device=device) * (rank + 1) + step)
        assert torch.equal(total.cpu(), torch.arange(300_000) * sum(range(size + 1)) + step * size)
"""


@pytest.fixture(autouse=True)
def _needs_namespaces(unavailable):
    if reason := why_no_namespaces():
        unavailable(reason)


def outputs_on(hosts, body, folder, device="cpu"):
    program = HELPERS + textwrap.dedent(body)
    env = {
        "NCCL_IB_DISABLE": "1",
        "PYTHONPATH": f"{ROOT}/tests/python/support:{os.environ['PYTHONPATH']}",
    }
    prefixes = [host.prefix for host in hosts]
    results = run_ranks(program, folder, device, len(hosts), env=env, prefixes=prefixes)
    assert_all_succeed(results)
    return [output for _, output in results]


def test_training_through_resets_ends_with_the_same_bits(tmp_path, device):
    body = """
        join()
        def train(is_disturbed):
            torch.manual_seed(0)
            layers = torch.nn.Linear(64, 2048), torch.nn.Tanh(), torch.nn.Linear(2048, 64)
            model = torch.nn.Sequential(*layers).to(device)
            model = torch.nn.parallel.DistributedDataParallel(model)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            torch.manual_seed(rank)
            for step in range(30):
                if is_disturbed and step % size == rank:
                    threading.Timer(step / 2000, reset_connections).start()
                optimizer.zero_grad()
                model(torch.randn(8, 64, device=device)).square().mean().backward()
                optimizer.step()
            return torch.cat([weights.flatten() for weights in model.parameters()])

        undisturbed = train(False)
        assert mycoll.stats().outages == 0
        assert torch.equal(train(True), undisturbed)
        assert mycoll.stats().outages > 0
    """
    with switched_hosts(3, megabits=[None, None]) as hosts:
        outputs = outputs_on(hosts, body, tmp_path, device)
    warning = r"the link from rank 0 to rank \d broke \(.+\), and works again by 10\.77\."
    assert re.search(warning, outputs[0]), outputs[0]


def test_forwarded_connections_are_restored_too(tmp_path):
    body = """
        join()
        for victim in range(size):
            dist.all_to_all_single(got := torch.empty(size), torch.full([size], float(rank)))
            assert got.tolist() == list(range(size))
            if rank == victim:
                reset_connections()
        check_sums()
    """
    with unconnected_hosts(range(4)) as hosts:
        cable_in_a_ring(hosts)
        outputs_on(hosts, body, tmp_path)


def test_a_link_that_is_down_is_named_and_waited_for(tmp_path):
    body = """
        join()
        check_sums(1)
        time.sleep(0.5)
        if rank == 1:
            set_link("eth0", "down")
            threading.Timer(12, set_link, ["eth0", "up"]).start()
        time.sleep(0.5)
        # Some of these connections exist, and some are made now.
        dist.all_to_all_single(got := torch.empty(size), torch.full([size], float(rank)))
        assert got.tolist() == list(range(size))
    """
    with switched_hosts(5, megabits=[None]) as hosts:
        outputs = outputs_on(hosts, body, tmp_path)
    assert re.findall(r"not heard from the host of rank (\d) for 10 s", outputs[0]) == ["1"]
    assert re.findall(r"the link from rank 0 to rank (\d) broke", outputs[0]) == ["1"]


@pytest.mark.parametrize("lost", ["eth0", "eth1"])
def test_traffic_leaves_a_lost_nic_and_returns_with_it(tmp_path, device, lost):
    body = f"""
        join(seconds=20)
        check_sums()
        if rank == 1:
            set_link("{lost}", "down")
        check_sums()
        if rank == 1:
            set_link("{lost}", "up")
        before, has_returned = bytes_sent("{lost}"), torch.tensor(False)
        for _ in range(300):
            check_sums(1)
            has_returned.fill_(bytes_sent("{lost}") > before + 1_000_000)
            dist.all_reduce(has_returned, dist.ReduceOp.MIN)
            if has_returned:
                break
        assert has_returned
    """
    with switched_hosts(2, megabits=[200, 200]) as hosts:
        outputs_on(hosts, body, tmp_path, device)


def test_a_slow_link_that_moves_does_not_time_out(tmp_path, device):
    body = """
        join()
        noise = torch.randint(2**31, (1 << 18,), dtype=torch.int32, device=device)
        dist.broadcast(noise[:1], 0)
        dist.barrier()
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1.5))
        dist.broadcast(noise, 0)
        noise.cpu()
    """
    # At this rate, a single message of 256 KiB takes longer than the timeout.
    with switched_hosts(2, megabits=[1]) as hosts:
        outputs_on(hosts, body, tmp_path, device)


def test_time_for_which_the_job_was_suspended_does_not_count(tmp_path, device):
    body = """
        join()
        dist.all_gather_object(pids := [None] * size, str(os.getpid()))
        check_sums(1)
        dist.barrier()
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=4))
        if rank == 0:
            script = 'sleep 0.3; kill -STOP "$@"; sleep 5; kill -CONT "$@"'
            subprocess.run(["sh", "-c", script, "sh", *pids], check=True)
            time.sleep(0.3)
        check_sums()
        assert mycoll.stats().outages == 0
    """
    with switched_hosts(2, megabits=[None]) as (first, second):
        outputs_on([first, second, second], body, tmp_path, device)
