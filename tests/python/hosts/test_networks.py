"""Hosts with several NICs, and hosts that are cabled to each other without a switch."""

import pytest

from benchmarks.suite.namespaces import switched_hosts, why_no_namespaces
from programs import assert_all_succeed, run_ranks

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


def shares_of_traffic(host, nics):
    sent = [host.bytes_sent(f"eth{nic}") for nic in range(nics)]
    return [one / sum(sent) for one in sent]


def test_nics_share_the_traffic_by_their_speeds(tmp_path, device):
    with switched_hosts(2, megabits=[20, 100, 200]) as hosts:
        assert_all_succeed(run_on(hosts, LARGE_CALLS, tmp_path, device))
        for host in hosts:
            slow, middling, fast = shares_of_traffic(host, 3)
            assert 0.01 < slow < middling < fast


def test_a_sender_may_end_as_soon_as_its_call_has(tmp_path):
    with switched_hosts(2, megabits=[200, 100]) as hosts:
        assert_all_succeed(run_on(hosts, LARGE_CALLS + "    os._exit(0)", tmp_path))


def test_a_nic_that_leads_nowhere_is_left_out(tmp_path):
    with switched_hosts(2, megabits=[None, None, None]) as hosts, hosts[1].cut_off("eth1"):
        assert_all_succeed(run_on(hosts, LARGE_CALLS, tmp_path))
        assert shares_of_traffic(hosts[0], 3)[1] < 0.001


def test_a_nic_that_the_settings_exclude_is_left_out(tmp_path):
    with switched_hosts(2, megabits=[200, 200]) as hosts:
        env = NO_RDMA | {"NCCL_SOCKET_IFNAME": "eth1"}
        assert_all_succeed(run_on(hosts, LARGE_CALLS, tmp_path, env=env))
        assert shares_of_traffic(hosts[0], 2)[0] < 0.001
