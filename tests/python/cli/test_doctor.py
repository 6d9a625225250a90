"""`mycoll doctor`: its judgements on made-up facts, and the command as a user runs it."""

import json
import os
import signal
import sys
import time
from collections import Counter
from dataclasses import replace

import pytest

from mycoll._cli.doctor import host_checks, measuring, report, schedule, system
from mycoll._cli.doctor.examination import examine
from mycoll._cli.doctor.facts import (
    Build,
    Driver,
    Gpu,
    GpuDirect,
    GpuStorage,
    Interface,
    Limits,
    Placement,
    Rdma,
    RdmaPort,
    Reading,
    Settings,
)
from mycoll._cli.doctor.findings import name_ranks, note, ok, problem
from mycoll._cli.doctor.isolation import Failure, run_isolated
from mycoll._cli.doctor.measuring import Outcome
from mycoll._cli.doctor.rank_pool import Member
from mycoll._cli.doctor.survey import take_survey
from mycoll._torch import loader
from mycoll._torch.adapter_build import BuildError
from programs import run

GPU = Gpu("H100", "uuid", "0000:01:00.0")
PORT = RdmaPort("mlx5_0:1", 400, is_roce=False)


def levels(findings):
    return [finding.level for finding in findings]


def problems(findings):
    return [finding for finding in findings if finding.level == "problem"]


def words(finding):
    return f"{finding.text} {finding.remedy}"


@pytest.mark.parametrize(
    ("driver", "level", "expected"),
    [
        (Driver(0, [], None, (13, 0)), "ok", "no NVIDIA GPU"),
        (Driver(0, [], (13, 0), (13, 0), "CUDA_ERROR_NO_DEVICE"), "ok", "no NVIDIA GPU"),
        (Driver(1, [GPU], (12, 2), (12, 8)), "ok", "1 x H100"),
        (Driver(8, [GPU], (13, 0), (13, 0), visible_devices="3"), "ok", "1 x H100"),
        (Driver(8, [GPU] * 7, (13, 0), (13, 0)), "note", "has 8 GPUs, but CUDA sees 7"),
        (Driver(1, [], (13, 0), (13, 0), "CUDA_ERROR_NO_DEVICE", ""), "note", "hides all"),
        (Driver(1, [], (13, 0), None), "note", "torch has no CUDA"),
        (Driver(2, [], None, (13, 0)), "problem", "Install NVIDIA's driver"),
        (Driver(1, [], (12, 8), (13, 0)), "problem", "supports CUDA 12.8, but torch needs 13.0"),
        (Driver(1, [], (13, 0), (13, 0), "CUDA_ERROR_NO_DEVICE", "9"), "problem", "which is '9'"),
    ],
)
def test_the_driver(driver, level, expected):
    *_, finding = host_checks.judge_driver(driver)
    assert (finding.level, expected in words(finding)) == (level, True), finding


def test_a_build_lacks_only_what_the_hardware_could_use():
    bare = Build("2.11", has_cuda=False, has_verbs=False, simd="AVX2")
    assert not problems(host_checks.judge_build(bare, has_gpu=False, has_rdma_device=False))
    cuda, verbs = problems(host_checks.judge_build(bare, has_gpu=True, has_rdma_device=True))
    assert "torch for CUDA 13" in cuda.remedy
    assert "libibverbs-dev" in verbs.remedy
    full = replace(bare, has_cuda=True, has_verbs=True)
    assert not problems(host_checks.judge_build(full, has_gpu=True, has_rdma_device=True))


@pytest.mark.parametrize(
    ("rdma", "level", "expected"),
    [
        (Rdma({}, [], "libibverbs.so.1 is not installed"), "ok", "no RDMA device"),
        (Rdma({"mlx5_0:1": "ACTIVE"}, [PORT], ""), "ok", "InfiniBand at 400 Gb/s: mlx5_0:1"),
        (Rdma({"b:1": "DOWN"}, [PORT], "b:1: it is not active"), "note", "b:1 is DOWN"),
        (Rdma({"a:1": "INIT"}, [], "a:1: it is not active"), "problem", "subnet manager"),
        (Rdma({"a:1": "ACTIVE"}, [], "there is no RDMA device"), "problem", "/dev/infiniband"),
    ],
)
def test_rdma_devices(rdma, level, expected):
    *_, finding = host_checks.judge_rdma(rdma, Settings())
    assert (finding.level, expected in words(finding)) == (level, True), finding
    assert not problems(host_checks.judge_rdma(rdma, Settings(allows_ib=False)))


def test_a_misspelt_setting_is_not_called_valid(monkeypatch):
    monkeypatch.setenv("MYCOLL_TRANSPORT", "tcp")
    (finding,) = host_checks.judge_settings(system.read_settings())
    assert finding.level == "note"
    assert "did you mean MYCOLL_TRANSPORTS?" in words(finding)


def test_gpu_direct_names_its_way():
    assert "by dma-buf." in host_checks.judge_gpu_direct(GpuDirect(True, False)).text
    assert "by nvidia-peermem." in host_checks.judge_gpu_direct(GpuDirect(False, True)).text
    assert host_checks.judge_gpu_direct(GpuDirect(False, False)).level == "note"


@pytest.mark.parametrize(
    ("storage", "level", "expected"),
    [
        (GpuStorage(["Lustre", "NVMe"]), "ok", "works, for files on Lustre, NVMe."),
        (GpuStorage([]), "note", "only in its compatibility mode"),
        (GpuStorage([], "no module"), "note", "no GPUDirect Storage (no module)"),
    ],
)
def test_gpu_direct_storage(storage, level, expected):
    finding = host_checks.judge_gpu_storage(storage)
    assert finding.level == level
    assert expected in finding.text


def test_limits_are_judged_by_the_need():
    low = Limits(locked_bytes=64 << 10, open_files=1024)
    assert levels(host_checks.judge_limits(low, uses_rdma=False, ranks=2)) == ["ok"]
    files, memory = problems(host_checks.judge_limits(low, uses_rdma=True, ranks=512))
    assert "ulimit -Hn" in files.remedy
    assert "only 64 KiB" in memory.text
    assert not problems(host_checks.judge_limits(Limits(None, 1 << 16), uses_rdma=True, ranks=512))


def test_interfaces():
    assert host_checks.judge_interfaces([Interface("lo", True)]).level == "note"
    chosen = [Interface(name, False) for name in ("eth1", "eth0", "eth1")]
    assert host_checks.judge_interfaces(chosen).text.endswith("on eth1, eth0.")


def test_cards_and_ports_are_read_from_sysfs(tmp_path):
    files = {
        "bus/pci/devices/gpu/vendor": "0x10de",
        "bus/pci/devices/gpu/class": "0x030200",
        "bus/pci/devices/nvswitch/vendor": "0x10de",
        "bus/pci/devices/nvswitch/class": "0x068000",
        "bus/pci/devices/unreadable/class": "0x030000",
        "class/infiniband/mlx5_0/ports/2/state": "1: DOWN",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert system.read_driver(tmp_path).cards == 1
    assert system.read_rdma(tmp_path).states == {"mlx5_0:2": "DOWN"}


def survey_problems(check):
    survey = take_survey(ranks=2, local_rank=0, store_host="")
    (finding,) = (one for one in problems(survey.findings) if one.check == check)
    return words(finding), bool(survey.placements)


@pytest.mark.parametrize(
    ("variable", "check", "can_join"),
    [("MYCOLL_ALGO", "settings", False), ("MYCOLL_SOCKET_IFNAME", "interfaces", True)],
)
def test_a_bad_setting_is_a_finding(monkeypatch, variable, check, can_join):
    monkeypatch.setenv(variable, "nonsense")
    text, has_placements = survey_problems(check)
    assert (variable in text, "nonsense" in text, has_placements) == (True, True, can_join)


def fail_with(error):
    def fail():
        raise error

    return fail


def test_a_broken_build_is_a_finding(monkeypatch):
    monkeypatch.setattr(loader, "load", fail_with(BuildError("mycoll: install g++")))
    assert survey_problems("build") == ("mycoll does not load. install g++", False)


def test_a_check_that_throws_stops_no_other(monkeypatch):
    monkeypatch.setattr(system, "read_limits", fail_with(OSError("no such limit")))
    text, has_placements = survey_problems("limits")
    assert ("no such limit" in text, has_placements) == (True, True)


def test_a_crash_or_a_hang_becomes_a_result():
    tasks = [lambda: 7, fail_with(ValueError("bad")), lambda: os.kill(os.getpid(), signal.SIGKILL)]
    ended = Failure("its process ended early (Killed)")
    assert run_isolated(tasks, 60) == [7, Failure("bad"), ended]
    late = Failure("it did not finish within 0.01 s")
    assert run_isolated([lambda: time.sleep(600)], 0.01) == [late]


def placements_on(hosts, **fields):
    """Returns a placement for each letter of `hosts`, on the host that the letter names."""
    return [Placement(host, host, **fields) for host in hosts]


def gpu_placements(count, **fields):
    gpus = [Gpu("H100", f"uuid{index}", f"bus{index}", **fields) for index in range(count)]
    return [Placement("a", "a", gpu) for gpu in gpus]


def pair_joined_by(kind, too_far):
    pair = gpu_placements(2, peers=["bus1"], kinds={"bus1": kind})
    return [replace(placement, too_far_for_p2p=too_far) for placement in pair]


@pytest.mark.parametrize(
    ("level", "too_far"),
    [
        ("", ("host bridge", "across sockets")),
        ("NVL", ("PCIe switch", "host bridge", "across sockets")),
        ("SYS", ()),
    ],
)
def test_the_reach_of_p2p_follows_the_setting(level, too_far, monkeypatch):
    monkeypatch.setenv("NCCL_P2P_LEVEL", level)
    assert system.read_settings().too_far_for_p2p == too_far


def test_the_work_does_not_grow_with_the_job():
    assert len(schedule.choose_pairs(placements_on("a" * 8), "cpu")) == 28
    assert len(schedule.choose_pairs(placements_on("a" * 8, gpu=GPU), "cuda")) == 8
    assert len(schedule.choose_pairs(placements_on("a" * 64), "cpu")) == 128
    placements = placements_on(str(rank // 8) for rank in range(1024))
    pairs = schedule.choose_pairs(placements, "cpu")
    assert set(Counter(rank for pair in pairs for rank in pair).values()) == {7 + 4}
    assert len(schedule.assign_turns(pairs, placements)[0]) < 2 * (28 + 4 * 8)


@pytest.mark.parametrize("hosts", ["aa", "ab", "abab", "aaab", "abcabca", "aabbccddeeff"])
def test_each_pair_meets_once_and_has_its_hosts_to_itself(hosts):
    placements = placements_on(hosts)
    pairs = schedule.choose_pairs(placements, "cpu")
    met = []
    for peers in zip(*schedule.assign_turns(pairs, placements), strict=True):
        active = [(rank, peer) for rank, peer in enumerate(peers) if peer is not None]
        assert all(peers[peer] == rank for rank, peer in active)
        links = [(rank, peer) for rank, peer in active if rank < peer]
        busy = [host for link in links for host in {hosts[rank] for rank in link}]
        assert len(busy) == len(set(busy))
        met += links
    assert sorted(met) == pairs
    assert {rank for pair in pairs for rank in pair} == set(range(len(hosts)))


class MadeUpPool:
    """A RankPool that invents its readings.

    `spoil(device, rank, peer)` gives the fields in which a reading differs from a good one.
    """

    def __init__(self, placements, spoil=lambda device, rank, peer: None):
        self.placements, self.spoil, self.measurements = placements, spoil, 0

    def survey(self):
        return [Member([ok("build", "It loads.")], placement) for placement in self.placements]

    def measure(self, assignments):
        self.measurements += any(assignment.turns for assignment in assignments)
        return [
            Outcome(
                [
                    self.read(assignment.device, rank, peer)
                    for peer in set(assignment.turns) - {None}
                ],
                host=self.placements[rank].host,
            )
            for rank, assignment in enumerate(assignments)
        ]

    def read(self, device, rank, peer):
        local = "p2p" if device == "cuda" else "shm"
        transport = local if self.placements[rank].host == self.placements[peer].host else "tcp"
        good = Reading(peer, transport, 1e-5, 1e9 if transport == "tcp" else 2e10, True)
        return replace(good, **self.spoil(device, rank, peer) or {})


def complaints(placements, spoil):
    return [finding.text for finding in problems(examine(MadeUpPool(placements, spoil)).findings)]


SLOW = {"bandwidth": 1e8}


@pytest.mark.parametrize(
    ("hosts", "is_slow", "subjects"),
    [
        ("aabbcc", lambda rank, peer: False, []),
        ("aaaa", lambda rank, peer: (rank, peer) == (3, 1), ["The link between rank 1 on a and"]),
        ("aaaa", lambda rank, peer: rank == 2, ["All 3 links of rank 2 on a"]),
        ("abc", lambda rank, peer: rank == 1, ["All 2 links of host b (rank 1)"]),
        ("aabb", lambda rank, peer: rank == 3 and peer < 2, ["All 2 links of rank 3 on b"]),
        ("aabbccdd", lambda rank, peer: rank < 2 <= peer, ["All 6 links of host a (ranks 0-1)"]),
        (
            "abcdefgh",
            lambda rank, peer: rank == 0 or (rank, peer) == (4, 5),
            ["All 4 links of host a", "The link between rank 4 on e and rank 5 on f"],
        ),
    ],
)
def test_the_culprit_is_named(hosts, is_slow, subjects):
    found = complaints(placements_on(hosts), lambda _, rank, peer: is_slow(rank, peer) and SLOW)
    assert len(found) == len(subjects), found
    assert all(map(str.startswith, found, subjects)), found


def test_a_lagging_link_is_named():
    (text,) = complaints(
        placements_on("abc"), lambda _, *pair: pair == (0, 2) and {"latency": 1e-3}
    )
    assert "a latency of 1000 us, where others have 10" in text


def test_noise_raises_no_alarm():
    pool = MadeUpPool(
        placements_on("aaaa"), lambda _, rank, __: pool.measurements == rank == 1 and SLOW
    )
    assert (examine(pool).problems, pool.measurements) == (0, 2)


def test_links_are_compared_only_with_their_like():
    def spoil(device, rank, peer):
        return device == "cuda" and 3 in (rank, peer) and SLOW

    assert "rank 3" in complaints(gpu_placements(4), spoil)[0]
    assert not complaints(gpu_placements(4, kinds={"bus3": "host bridge"}), spoil)
    assert not complaints(placements_on("aaaa", gpu=GPU), spoil)


def test_changed_data_is_a_problem():
    (text,) = complaints(
        placements_on("aaa"), lambda _, *pair: pair == (2, 1) and {"is_intact": False}
    )
    assert text == "Data arrived changed on the link between ranks 1 and 2."


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 2)
def test_the_link_meter_notices_changed_data(rank):
    meter = measuring.LinkMeter(rank.device, trial_seconds=0)
    if rank.index == 0:
        meter._outbox[100] ^= 1
    assert meter.read(1 - rank.index).is_intact == (rank.index == 0)


@pytest.mark.parametrize(
    ("placements", "transport", "level"),
    [
        (gpu_placements(2), "p2p", "ok"),
        (gpu_placements(2), "shm", "note"),
        (gpu_placements(2, peers=["bus1"]), "shm", "problem"),
        (pair_joined_by("host bridge", too_far=("host bridge", "across sockets")), "shm", "note"),
        (pair_joined_by("host bridge", too_far=()), "shm", "problem"),
        (pair_joined_by("PCIe switch", too_far=("PCIe switch", "host bridge")), "shm", "note"),
        (
            [
                replace(placement, allows_p2p=False)
                for placement in gpu_placements(2, peers=["bus1"])
            ],
            "shm",
            "note",
        ),
    ],
)
def test_p2p_is_a_problem_only_where_it_should_work(placements, transport, level):
    findings = examine(MadeUpPool(placements, lambda *_: {"transport": transport})).findings
    assert levels(one for one in findings if one.check == "p2p") == [level]


def test_tcp_is_a_problem_only_between_hosts_with_rdma():
    placements = placements_on("ab", has_rdma=True) + placements_on("c")
    (text,) = complaints(placements, lambda *_: None)
    assert text.endswith("TCP is used on the link between ranks 0 and 1.")


def test_placement_on_gpus():
    def remarks(placements):
        findings = examine(MadeUpPool(placements)).findings
        return [(one.level, one.ranks) for one in findings if one.check == "driver"]

    assert remarks(gpu_placements(1) + placements_on("aa", gpu=GPU)) == [("note", (1, 2))]
    assert remarks(placements_on("aa", gpu=replace(GPU, has_mps=True))) == []
    assert remarks(gpu_placements(2) + placements_on("b")) == [("problem", (2,))]


def test_a_failed_group_is_reported_once():
    pool = MadeUpPool(gpu_placements(3))
    pool.measure = lambda assignments: [Outcome([], "rank 1 exited")] * len(assignments)
    (finding,) = (one for one in examine(pool).findings if one.check == "links")
    assert (finding.level, finding.ranks) == ("problem", (0, 1, 2))
    assert finding.text.endswith("CPU tensors failed: rank 1 exited")


def test_the_text_says_each_thing_once_and_where():
    common, rare = note("rdma", "Everywhere."), problem("limits", "Odd \x1b[2J.", "Mend it.")
    pool = MadeUpPool([])
    pool.survey = lambda: [
        Member([common], Placement("a", "a")),
        Member([common, rare], Placement("b", "b\x07")),
        Member([common], None),
    ]
    assert [" ".join(line.split()) for line in report.as_text(examine(pool)).splitlines()] == [
        "3 ranks",
        "",
        "note rdma Everywhere.",
        r"PROBLEM limits Odd \x1b[2J.",
        r"Where: rank 1 on b\x07",
        "To do: Mend it.",
        "note links Not measured, since some ranks cannot join a group.",
        "",
        "1 problem found.",
    ]


def test_ranks_are_named_in_runs():
    assert name_ranks([8, 0, 2, 1, 10, 11]) == "ranks 0-2, 8, 10-11"


def environment_for(device):
    return {"NCCL_IB_DISABLE": "1"} | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})


def test_alone_it_measures_its_own_ranks(device):
    result = run(sys.executable, "-m", "mycoll", "doctor", "-n2", env=environment_for(device))
    assert result.returncode == 0, result.stdout + result.stderr
    lines = result.stdout.splitlines()
    assert lines[0].startswith("2 ranks on 1 host")
    rows = [line.split()[0] for line in lines if line.startswith(("CPU ", "CUDA "))]
    assert rows == (["CPU", "CUDA"] if device == "cuda" else ["CPU"])
    assert ("GPUDirect Storage" in result.stdout) == (device == "cuda")
    assert lines[-1] == "0 problems found."


def test_under_torchrun_one_report_covers_all_hosts(device):
    """Each rank acts as a host, and the second may open too few files."""
    script = (
        '[ "$RANK" = 1 ] && ulimit -n 500; MYCOLL_HOSTID=$RANK exec "$0" -m mycoll doctor --json'
    )
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    command = *torchrun, "--no-python", "sh", "-c", script, sys.executable
    result = run(*command, env=environment_for(device))
    assert result.returncode == 1, result.stdout + result.stderr
    document = json.loads(result.stdout)
    assert (document["format_version"], document["problems"]) == (1, 1), result.stdout
    assert [host["ranks"] for host in document["hosts"]] == [[0], [1]]
    ranks_of = {(one["check"], one["level"]): one["ranks"] for one in document["findings"]}
    assert (ranks_of["build", "ok"], ranks_of["limits", "problem"]) == ([0, 1], [1])
    links = [(link["device"], link["transport"], link["intact"]) for link in document["links"]]
    assert links == [(name, "tcp", True) for name in sorted({"cpu", device})]
