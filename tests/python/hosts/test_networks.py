"""Hosts with several NICs, and hosts that are cabled to each other without a switch."""

import re
import sys

import pytest

from benchmarks.suite.namespaces import (
    cable_in_a_ring,
    switched_hosts,
    unconnected_hosts,
    why_no_namespaces,
)
from programs import ROOT, assert_all_succeed, output_of, run_ranks

NO_RDMA = {"NCCL_IB_DISABLE": "1"}

LARGE_CALLS = """
    join()
    shape = -(2**20), 2**20, (1_000_003,)
    inputs = [torch.randint(*shape, generator=torch.manual_seed(peer)) for peer in range(size)]
    for dtype in torch.int32, torch.float32, torch.int32:
        dist.all_reduce(tensor := inputs[rank].to(device, dtype))
        assert torch.equal(tensor.cpu(), sum(inputs).to(dtype))
    dist.broadcast(tensor := inputs[rank].to(device), 0)
    assert torch.equal(tensor.cpu(), inputs[0])
"""


@pytest.fixture(autouse=True)
def _needs_namespaces(unavailable):
    if reason := why_no_namespaces():
        unavailable(reason)


def run_on(hosts, body, folder, device="cpu", env=NO_RDMA):
    prefixes = [host.prefix for host in hosts]
    return run_ranks(body, folder, device, len(hosts), env=env, prefixes=prefixes)


def shares_of_traffic(hosts, nics):
    sent = [sum(host.bytes_sent(f"eth{nic}") for host in hosts) for nic in range(nics)]
    return [one / sum(sent) for one in sent]


def test_nics_share_the_traffic_by_their_speeds(tmp_path):
    """Leaves out the first calls, which are split before the rates are known."""
    later_calls = """
    def sent():
        counters = (f"/sys/class/net/eth{nic}/statistics/tx_bytes" for nic in range(3))
        return torch.tensor([int(open(counter).read()) for counter in counters])
    before = sent()
    for _ in range(16):
        dist.all_reduce(inputs[rank].float())
    later = sent() - before
    print("shares:", *(later / later.sum()).tolist())
    """
    megabits = [20, 100, 200]
    with switched_hosts(2, megabits) as hosts:
        results = run_on(hosts, LARGE_CALLS + later_calls, tmp_path)
    assert_all_succeed(results)
    for _, output in results:
        shares = [float(share) for share in re.findall("shares: (.*)", output)[0].split()]
        assert shares == sorted(shares)
        assert shares == pytest.approx([rate / sum(megabits) for rate in megabits], abs=0.15)


def test_a_burst_does_not_pile_up_on_the_first_nic(tmp_path, device):
    """With as many lanes as a GPU has, a call posts all its data before any rate is known."""
    wide_group = """
    from mycoll._torch import loader
    join()
    wide = loader.load().Tuning()
    wide.net_cpu_lanes, wide.net_stripes = 16, 4
    dist.GroupMember.WORLD = dist.new_group(pg_options=wide)
    """
    with switched_hosts(2, megabits=[20, 100, 200]) as hosts:
        assert_all_succeed(
            run_on(hosts, LARGE_CALLS.replace("join()", wide_group), tmp_path, device)
        )
        assert shares_of_traffic(hosts, 3)[0] < 1 / 3  # A pile-up leaves it about two thirds.


def test_a_sender_may_end_as_soon_as_its_call_has(tmp_path):
    with switched_hosts(2, megabits=[200, 100]) as hosts:
        assert_all_succeed(run_on(hosts, LARGE_CALLS + "    os._exit(0)", tmp_path))


def test_a_nic_that_leads_nowhere_is_left_out(tmp_path):
    with switched_hosts(2, megabits=[None, None, None]) as hosts, hosts[1].cut_off("eth1"):
        assert_all_succeed(run_on(hosts, LARGE_CALLS, tmp_path))
        assert shares_of_traffic(hosts[:1], 3)[1] < 0.001


def test_a_nic_that_the_settings_exclude_is_left_out(tmp_path):
    with switched_hosts(2, megabits=[200, 200]) as hosts:
        env = NO_RDMA | {"NCCL_SOCKET_IFNAME": "eth1"}
        assert_all_succeed(run_on(hosts, LARGE_CALLS, tmp_path, env=env))
        assert shares_of_traffic(hosts[:1], 2)[0] < 0.001


@pytest.fixture
def ring():
    """Five hosts without a switch, listed in another order than that of their cables."""
    with unconnected_hosts(range(5)) as hosts:
        cable_in_a_ring([hosts[index] for index in (0, 3, 1, 4, 2)])
        yield hosts


def test_every_call_works_without_a_switch(ring, tmp_path, device):
    body = """
        join()
        ranks = torch.arange(size, device=device)
        for count in 1, 200_000:
            own = ranks[rank].repeat(count)
            dist.all_reduce(total := own.clone())
            assert torch.equal(total, ranks.sum().repeat(count))
            sent = (ranks + 10 * rank).repeat_interleave(count)
            dist.all_to_all_single(got := torch.empty_like(sent), sent)
            assert torch.equal(got, (10 * ranks + rank).repeat_interleave(count))
        # No cable joins the hosts of ranks 0 and 1, and the host between them has no member.
        pair = dist.new_group([0, 1])
        if rank < 2:
            dist.all_reduce(total := own.clone(), group=pair)
            assert total.unique().tolist() == [1]
        time.sleep(2 * (rank == 1))  # The ranks that forward for it reach their ends first.
        parts = [torch.empty_like(own) for _ in range(size)] if rank == 0 else None
        dist.gather(own, parts)
        assert rank != 0 or torch.equal(torch.cat(parts), ranks.repeat_interleave(count))
    """
    assert_all_succeed(run_on([*ring, ring[2]], body, tmp_path, device))


def test_an_all_reduce_crosses_each_cable_once(ring, tmp_path):
    body = """
        join()
        dist.all_reduce(torch.ones(1_000_000))
    """
    assert_all_succeed(run_on(ring, body, tmp_path, env=NO_RDMA | {"MYCOLL_COMPRESSION": "off"}))
    for host in ring:
        assert host.bytes_sent("next") + host.bytes_sent("previous") == pytest.approx(
            2 * 4 / 5 * 4e6, rel=0.05
        )


def test_cables_are_preferred_to_a_slow_network_beside_them(tmp_path):
    with switched_hosts(4, megabits=[20]) as hosts:
        cable_in_a_ring([hosts[index] for index in (0, 2, 1, 3)])
        assert_all_succeed(run_on(hosts, LARGE_CALLS, tmp_path))
        for host in hosts:
            assert (
                host.bytes_sent("eth0")
                < (host.bytes_sent("next") + host.bytes_sent("previous")) / 2
            )


def test_the_death_of_a_forwarding_rank_is_blamed_on_it_alone(ring, tmp_path):
    body = """
        import mycoll
        join()
        try:
            for step in range(3):
                if (rank, step) == (3, 1):
                    time.sleep(1)
                    os.kill(os.getpid(), signal.SIGKILL)
                dist.all_to_all_single(torch.empty(size), torch.ones(size))
        except dist.DistBackendError as error:
            assert mycoll.missing_ranks() == [3], error
            dist.shrink_group([3])
        dist.all_to_all_single(got := torch.empty(size - 1), torch.full([size - 1], float(rank)))
        assert got.tolist() == [0, 1, 2, 4]
    """
    results = run_on(ring, body, tmp_path)
    assert_all_succeed(results[:3] + results[4:])


def test_the_benchmark_prints_its_tables():
    output = output_of(sys.executable, ROOT / "benchmarks/networks.py", "--quick")
    assert re.search(r"NICs of 200 \+ 400 +2 +600 +\d+ +[\d.]+\n", output)
    assert re.search(r"\n16 +[\d.]+ s +[\d.]+ KiB", output)
