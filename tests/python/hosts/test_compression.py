"""Compression between pretend hosts: exact in the lossless modes, and bounded in the lossy ones."""

import itertools
import math
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist
from torch.nn.functional import max_pool1d

import codable
import mycoll
from codable import assert_same_as_uncompressed, bits_of, traffic_of
from mycoll._cli.bench.cases import all_gather_single, make_case, reduce_scatter_single
from reference import COMPLEX, FLOAT8, REALS
from scenario import COLLECTIVES, MOVES, Scenario

pytestmark = [pytest.mark.one_host, pytest.mark.ranks(2, 4)]

KIB, MIB = 1 << 10, 1 << 20
LAYOUTS = {2: ["ab"], 3: ["abc", "aba"], 4: ["aabb", "abcd"]}
ALGORITHMS = ["auto", "oneshot", "twoshot", "ring", "tree", "hierarchical", "pairwise"]
LOSSY = ["narrow", "int8", "int4"]
LEVELS = {"int8": 127, "int4": 7}
ROUNDED = [torch.float32, torch.bfloat16, torch.float16]
SUMS = ["all_reduce", "reduce_scatter"]


def on_hosts(rank, hosts=None, **env):
    """Returns the variables that put ranks with the same letter on one host."""
    hosts = hosts or LAYOUTS[rank.size][0]
    return {"MYCOLL_HOSTID": hosts[rank.index], "NCCL_IB_DISABLE": "1"} | env


@contextmanager
def across_hosts(rank, hosts=None, **env):
    with rank.passing_group(on_hosts(rank, hosts, **env)) as group:
        yield group
        dist.barrier(group)


def connect(rank, group):
    """Makes the group's first call, whose set-up of CUDA links sends a few bytes of its own."""
    dist.all_reduce(tensor := rank.tensor([0.0]), group=group)
    tensor.item()
    dist.barrier()
    mycoll.reset_stats(group)


def ragged(size, dtype):
    """Returns a number of elements that is about `size` bytes, and fills no block evenly."""
    return size // dtype.itemsize + 37


# The lossless modes


def test_every_collective_keeps_its_bits(rank):
    cases = [
        (torch.bfloat16, 5 * KIB, codable.gaussian),
        (torch.float32, 70 * KIB, codable.special),
        (torch.bfloat16, 600 * KIB, codable.patchwork),
    ]
    for hosts in LAYOUTS[rank.size]:
        with across_hosts(rank, hosts) as group:
            for seed, (name, (dtype, size, kind)) in enumerate(
                itertools.product(COLLECTIVES, cases)
            ):
                options = {"offset": seed % 4, "is_async": seed % 2 == 0, "seed": seed}
                scenario = Scenario(name, dtype, ragged(size, dtype), **options)
                assert_same_as_uncompressed(rank, group, kind, scenario)


def test_every_type_and_kind_of_value_keeps_its_bits(rank):
    kinds = codable.gaussian, codable.special, codable.spread, codable.noise, codable.patchwork
    with across_hosts(rank) as group:
        for seed, (dtype, kind) in enumerate(itertools.product(REALS + COMPLEX, kinds)):
            for name in "all_gather_single", "all_reduce":
                scenario = Scenario(name, dtype, codable.PERIOD, offset=seed % 2, seed=seed)
                assert_same_as_uncompressed(rank, group, kind, scenario)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_sizes_around_blocks_and_slots_keep_their_bits(rank, dtype):
    edges = itertools.product([4 * KIB, 8 * KIB, 32 * KIB, 256 * KIB], [-1, 0, 1])
    counts = [size // dtype.itemsize + beyond for size, beyond in edges]
    with across_hosts(rank) as group:
        for seed, count in enumerate([*counts, ragged(5 * MIB, dtype)]):
            for name in "send_recv", "all_reduce":
                scenario = Scenario(name, dtype, count, offset=seed % 2 * 3, seed=seed)
                assert_same_as_uncompressed(rank, group, codable.autocast, scenario)


def test_every_op_and_strided_views_keep_their_bits(rank):
    with across_hosts(rank) as group:
        for seed, op in enumerate(["AVG", "PREMUL_SUM", "PRODUCT", "MIN", "MAX"]):
            for name, dtype in ("all_reduce", torch.float16), ("reduce_scatter", torch.float32):
                scenario = Scenario(name, dtype, 50_001, op, stride=1 + seed % 2, seed=seed)
                assert_same_as_uncompressed(rank, group, codable.patchwork, scenario)


@pytest.mark.parametrize(
    "env",
    [{"MYCOLL_ALGO": name} for name in ALGORITHMS[1:]] + [{"MYCOLL_REPRODUCIBLE": "1"}],
    ids=[*ALGORITHMS[1:], "reproducible"],
)
def test_every_algorithm_keeps_its_bits(rank, env):
    names = "all_reduce", "reduce", "reduce_scatter_single", "broadcast", "all_gather_single"
    with across_hosts(rank, **env) as group:
        for seed, (name, dtype) in enumerate(itertools.product(names, ROUNDED[:2])):
            scenario = Scenario(name, dtype, ragged(300 * KIB, dtype), seed=seed)
            assert_same_as_uncompressed(rank, group, codable.patchwork, scenario)


def test_coded_calls_match_the_reference_with_small_slots(rank):
    """Small slots make each lane reuse its buffers many times in a call."""
    env = on_hosts(rank, MYCOLL_COMPRESSION="lossless", MYCOLL_MAX_CTAS="2")
    with rank.passing_group(env, net_slot_limit=8 * KIB, net_stripes=2) as group:
        for seed, name in enumerate(COLLECTIVES):
            Scenario(name, ROUNDED[seed % 3], 100_001, seed=seed).check(rank, group)


def test_ranks_may_differ_among_the_lossless_modes(rank):
    modes = "lossless", "off", "auto"
    with across_hosts(rank, MYCOLL_COMPRESSION=modes[rank.index % 3]) as group:
        for turn, name in itertools.product(range(3), ["all_reduce", "all_to_all", "send_recv"]):
            scenario = Scenario(name, torch.bfloat16, ragged(MIB, torch.bfloat16), seed=turn)
            mode = modes[(rank.index + turn) % 3]
            assert_same_as_uncompressed(rank, group, codable.gaussian, scenario, mode)


@pytest.mark.ranks(2, 2)
def test_every_collective_sends_fewer_bytes(rank):
    with across_hosts(rank) as group:
        for name in COLLECTIVES:
            scenario = Scenario(name, torch.bfloat16, 200_001, seed=3)
            payload, sent = traffic_of(rank, group, codable.gaussian, scenario, "lossless")
            assert 0.6 * payload < sent < 0.8 * payload, name


@pytest.mark.ranks(2, 2)
def test_the_saving_depends_on_the_type_the_values_and_the_mode(rank):
    wide = [dtype for dtype in REALS + COMPLEX if dtype not in FLOAT8]
    cases = [
        *[(dtype, codable.gaussian, "lossless", 0.6, 0.97) for dtype in wide],
        (torch.float8_e5m2, codable.gaussian, "lossless", 0.6, 0.97),
        (torch.float32, codable.autocast, "lossless", 0.3, 0.42),
        (torch.float32, codable.noise, "lossless", 0.99, 1),
        (torch.float32, codable.autocast, "off", 1, 1),
    ]
    with across_hosts(rank) as group:
        connect(rank, group)
        for dtype, kind, mode, least, most in cases:
            scenario = Scenario("all_gather_single", dtype, 512 * KIB // dtype.itemsize)
            payload, sent = traffic_of(rank, group, kind, scenario, mode)
            assert payload == rank.size * 512 * KIB, (dtype, payload)
            assert least <= sent / payload <= most, (dtype, kind.__name__, mode)


@pytest.mark.ranks(2, 2)
@pytest.mark.parametrize(("threshold", "codes"), [(1, False), (10**9, True)])
def test_auto_codes_only_while_the_link_is_slow(rank, threshold, codes):
    scenario = Scenario("all_gather_single", torch.bfloat16, 4 * MIB)
    tuning = {"cpu_code_below": threshold, "cuda_code_below": threshold}
    with rank.passing_group(on_hosts(rank), **tuning) as group:
        for _ in range(5):
            payload, sent = traffic_of(rank, group, codable.gaussian, scenario, "auto")
        assert (sent < 0.9 * payload) == codes


@pytest.mark.device("cuda")
@pytest.mark.parametrize("mode", ["lossless", "auto"])
def test_calls_through_host_memory_keep_their_bits(rank, mode):
    cases = [
        ("all_reduce", torch.bfloat16, 17 * MIB, codable.gaussian),
        ("all_reduce", torch.float32, 17 * MIB, codable.patchwork),
        ("reduce_scatter_single", torch.float16, 5 * MIB, codable.special),
        ("all_gather_single", torch.float64, 5 * MIB, codable.patchwork),
        *[(name, torch.bfloat16, MIB, codable.patchwork) for name in MOVES * (mode != "auto")],
    ]
    with rank.passing_group({"MYCOLL_TRANSPORTS": "shm", "MYCOLL_EXECUTOR": "fused"}) as group:
        for seed, (name, dtype, size, kind) in enumerate(cases):
            scenario = Scenario(name, dtype, ragged(size, dtype), offset=seed % 2, seed=seed)
            assert_same_as_uncompressed(rank, group, kind, scenario, mode)


@pytest.mark.device("cuda")
@pytest.mark.parametrize("link", ["network", "host memory"])
def test_graph_replays_code_whatever_data_they_find(rank, link):
    local = {"MYCOLL_TRANSPORTS": "shm", "MYCOLL_EXECUTOR": "fused"}
    count = ragged(5 * MIB, torch.bfloat16)
    mine, total = torch.zeros(2, count, dtype=torch.bfloat16, device=rank.device)
    gathered = mine.repeat(rank.size)

    def calls():
        all_gather_single(gathered, mine, group)
        dist.all_reduce(total.copy_(mine), group=group)

    with rank.passing_group(on_hosts(rank) if link == "network" else local) as group:
        graph = captured(calls, group, "lossless")
        for kind in codable.gaussian, codable.noise, codable.patchwork, codable.gaussian:
            mine.copy_(codable.values(kind, count, mine.dtype, rank.index))
            graph.replay()
            replayed = bits_of(torch.cat([gathered, total]))
            calls()
            assert torch.equal(replayed, bits_of(torch.cat([gathered, total]))), kind.__name__


def captured(calls, group, mode):
    """Returns a graph of the calls in `mode`, and leaves the group's compression off."""
    mycoll.set_compression(mode, group)
    calls()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        calls()
    mycoll.set_compression("off", group)
    return graph


# The lossy modes


def terms_of(rank, count, dtype):
    """Returns a row of Gaussian values for each rank."""
    rows = [codable.values(codable.gaussian, count, dtype, seed) for seed in range(rank.size)]
    return torch.stack(rows).to(rank.device)


def add_up(rank, group, name, terms, op="SUM", offset=0):
    """Returns the whole result on every rank, having checked that all ranks got the same bits.

    The input lies among large values, which would spoil the scale of a block that included them.
    """
    memory = terms.new_full((offset + terms.shape[1] + 64,), 30_000)
    mine = memory[offset:-64].copy_(terms[rank.index])
    if name == "all_reduce":
        dist.all_reduce(mine, getattr(dist.ReduceOp, op), group)
        everyones = from_all_ranks(rank, mine).view(rank.size, -1)
        assert (bits_of(everyones) == bits_of(mine)).all(), "the ranks' results differ"
        result = mine
    else:
        part = mine.new_empty(len(mine) // rank.size)
        reduce_scatter_single(part, mine, getattr(dist.ReduceOp, op), group)
        assert torch.equal(bits_of(mine), bits_of(terms[rank.index])), "the input changed"
        result = from_all_ranks(rank, part)
    assert torch.cat([memory[:offset], memory[-64:]]).eq(30_000).all(), "it wrote outside"
    return result


def from_all_ranks(rank, part):
    all_gather_single(whole := part.new_empty(rank.size * len(part)), part)
    return whole


def rms(values):
    return values.square().mean().sqrt().item()


def largest_nearby(values):
    """Returns the largest value that could share a scale with each one."""
    return max_pool1d(values[None], 129, stride=1, padding=64)[0]


def check_error(rank, group, mode, name, dtype, part, op="SUM", offset=0):
    """Checks a sum whose values change in size along the tensor, as the scales must too."""
    note = f"{mode} {name}({op}) of {rank.size} x {part} {dtype}"
    count = rank.size * part
    sizes = 4.0 ** (torch.arange(count, device=rank.device) // 5003 % 7 - 4)
    terms = (terms_of(rank, count, dtype) * sizes).to(dtype)
    mycoll.set_compression(mode, group)
    result = add_up(rank, group, name, terms, op, offset).double()
    total, magnitude = terms.double().sum(0), terms.double().abs().sum(0)
    error = (result * (rank.size if op == "AVG" else 1) - total).abs()

    types = torch.finfo(dtype)
    allowed = rank.size * types.eps * (magnitude + types.tiny)
    if mode in LEVELS:
        # A value is rounded at most once for each rank, by less than a step of its block.
        nearby = largest_nearby(magnitude)
        allowed += (rank.size + 1) * 2 * nearby / LEVELS[mode]
        typical = 4 * math.sqrt(rank.size / 2) / LEVELS[mode]
        deviations = largest_nearby(sizes) * math.sqrt(rank.size)
        assert typical / 20 < rms(error / deviations) < typical, note
        for tail in (error / nearby).view(rank.size, part)[:, -64:]:
            assert rms(tail) < typical / 2, note
    assert (error <= allowed).all(), f"{note}: at {(~(error <= allowed)).nonzero().flatten()}"


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_lossy_sums_are_close_and_equal_on_all_ranks(rank, algorithm):
    cases = list(itertools.product(LOSSY, ROUNDED, SUMS))
    for hosts in LAYOUTS[rank.size]:
        with across_hosts(rank, hosts, MYCOLL_ALGO=algorithm) as group:
            for turn, (mode, dtype, name) in enumerate(cases):
                op, offset = "AVG" if turn % 5 == 0 else "SUM", turn % 4
                check_error(rank, group, mode, name, dtype, 16_411 + 1001 * turn, op, offset)


@pytest.mark.ranks(4, 4)
def test_a_rank_with_no_link_to_another_host_quantises_its_sums_too(rank):
    settings = {"MYCOLL_HOSTID": "aaab"[rank.index], "MYCOLL_ALGO": "ring", "NCCL_IB_DISABLE": "1"}
    with rank.passing_group(settings | {"MYCOLL_COMPRESSION": "int8"}) as group:
        add_up(rank, group, "all_reduce", terms_of(rank, 100_000, torch.float32))


@pytest.mark.parametrize("mode", LOSSY)
def test_lossy_sums_of_many_slots_are_close(rank, mode):
    with across_hosts(rank) as group:
        for name, dtype in zip(SUMS, ROUNDED, strict=False):
            check_error(rank, group, mode, name, dtype, ragged(4 * MIB // rank.size, dtype))


def assert_averages_out(results, terms):
    """Independent errors without a bias shrink with the square root of their number."""
    errors = torch.stack(results).double() - terms.double().sum(0)
    assert 0 < rms(errors.mean(0)) < 1.5 * rms(errors) / math.sqrt(len(results))


@pytest.mark.parametrize("mode", LEVELS)
def test_rounding_is_unbiased(rank, mode):
    with across_hosts(rank, MYCOLL_COMPRESSION=mode) as group:
        for name, dtype in ("all_reduce", torch.bfloat16), ("reduce_scatter", torch.float32):
            terms = terms_of(rank, 36_000, dtype)
            assert_averages_out([add_up(rank, group, name, terms) for _ in range(32)], terms)


@pytest.mark.device("cuda")
@pytest.mark.parametrize("mode", LEVELS)
def test_a_graph_keeps_its_mode_and_rounds_anew_in_each_replay(rank, mode):
    terms = terms_of(rank, 36_000, torch.float32)
    total, results = terms[0].clone(), []
    with across_hosts(rank) as group:
        graph = captured(
            lambda: dist.all_reduce(total.copy_(terms[rank.index]), group=group), group, mode
        )
        for _ in range(32):
            graph.replay()
            results.append(total.clone())
        assert_averages_out(results, terms)
        assert (from_all_ranks(rank, total).view(rank.size, -1) == total).all()


@pytest.mark.parametrize("mode", LOSSY)
def test_infinities_nans_zeros_and_huge_values_survive(rank, mode):
    with across_hosts(rank, MYCOLL_COMPRESSION=mode) as group:
        for name, dtype in itertools.product(SUMS, ROUNDED):
            terms, huge = terms_of(rank, 60_012, dtype), 0.99 * torch.finfo(dtype).max
            terms[0, 5], terms[-1, 9000], terms[1, -1] = math.inf, -math.inf, math.nan
            terms[0, 18_000], terms[-1, 18_000] = math.inf, -math.inf
            terms[-1, 27_000] = huge
            terms[:, 36_000] = huge  # Their sum overflows.
            terms[:, 45_000:50_000] = 0
            result = add_up(rank, group, name, terms).double()
            total = terms.double().sum(0).to(dtype).double()
            for test in torch.isnan, torch.isposinf, torch.isneginf:
                assert torch.equal(test(result), test(total)), (name, dtype, test.__name__)
            assert result[27_000].item() == pytest.approx(huge, rel=0.01)
            assert not result[45_000:50_000].any()


@pytest.mark.parametrize("mode", LOSSY)
def test_other_calls_stay_exact_in_a_lossy_mode(rank, mode):
    scenarios = [
        Scenario("all_reduce", torch.bfloat16, 32 * KIB - 1),
        Scenario("reduce_scatter_single", torch.float32, 16 * KIB // rank.size - 1),
        Scenario("all_reduce", torch.float32, 50_000, "MAX"),
        Scenario("reduce_scatter_single", torch.bfloat16, 50_000, "PREMUL_SUM"),
        Scenario("all_reduce", torch.float64, 70_000),
        Scenario("all_reduce", torch.float8_e5m2, 70_000),
        *[Scenario(name, torch.bfloat16, 50_000) for name in ["reduce", *MOVES]],
    ]
    with across_hosts(rank) as group:
        for scenario in scenarios:
            assert_same_as_uncompressed(rank, group, codable.gaussian, scenario, mode)
        Scenario("all_reduce", torch.int32, 50_000).check(rank, group)


def test_lossy_modes_change_nothing_on_one_host(rank):
    with rank.passing_group() as group:
        for mode in LOSSY:
            scenario = Scenario("all_reduce", torch.bfloat16, 200_001)
            assert_same_as_uncompressed(rank, group, codable.gaussian, scenario, mode)
        assert traffic_of(rank, group, codable.gaussian, scenario, "int4") == [0, 0]


def test_lossy_modes_send_fewer_bytes(rank):
    cases = [
        ("int8", torch.float32, 0.27),
        ("int4", torch.float32, 0.15),
        ("int8", torch.bfloat16, 0.53),
        ("int4", torch.bfloat16, 0.28),
        ("narrow", torch.bfloat16, 1),
    ]
    with across_hosts(rank, MYCOLL_ALGO="hierarchical") as group:
        for name, (mode, dtype, share) in zip(
            itertools.cycle(["reduce_scatter_single", "all_reduce"]), cases
        ):
            count = 3 * MIB // dtype.itemsize // (1 if name == "all_reduce" else rank.size)
            _, sent = traffic_of(rank, group, codable.gaussian, Scenario(name, dtype, count), mode)
            # The least that any algorithm needs in the tensor's own type.
            hosts = len(set(LAYOUTS[rank.size][0]))
            plain = 3 * MIB * (hosts - 1) * (2 if name == "all_reduce" else 1)
            assert 0 < sent <= share * plain, (name, mode, dtype)


@pytest.mark.parametrize("mode", ["lossless", *LOSSY])
def test_bench_tells_rounding_from_a_sum_that_did_nothing(rank, mode):
    with across_hosts(rank, MYCOLL_COMPRESSION=mode) as group:
        for name in SUMS:
            case = make_case(name, 256 * KIB, torch.bfloat16, rank.device, group, mode)
            assert case.count_wrong() > 0
            case.call()
            assert case.count_wrong() == 0


# The setting


@pytest.mark.ranks(2, 2)
def test_stats_count_bytes_before_and_after_coding(rank):
    tensor = codable.values(codable.autocast, MIB, torch.float32, 0).to(rank.device)
    with across_hosts(rank, MYCOLL_COMPRESSION="lossless") as group:
        assert "wire_bytes" not in str(mycoll.stats(group))
        connect(rank, group)
        dist.broadcast(tensor, 0, group)
        tensor[0].item()
        dist.barrier()
        stats = mycoll.stats(group)
        if rank.index == 0:
            assert 0 < stats.wire_bytes < 2 * MIB
            assert str(stats).endswith(
                f"compression='lossless', network_bytes={4 * MIB}, wire_bytes={stats.wire_bytes})"
            ), stats
        mycoll.reset_stats(group)
        stats = mycoll.stats(group)
        assert (stats.compression, stats.network_bytes, stats.wire_bytes) == ("lossless", 0, 0)


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 2)
def test_modes_are_read_as_people_type_them(rank):
    for text, mode in {" Int8 ": "int8", "LOSSLESS\n": "lossless", "": "auto"}.items():
        with across_hosts(rank, MYCOLL_COMPRESSION=text) as group:
            assert mycoll.stats(group).compression == mode
    try:
        mycoll.set_compression(" Narrow")
        with rank.passing_group() as later:
            assert (mycoll.stats().compression, mycoll.stats(later).compression) == (
                "narrow",
                "auto",
            )
    finally:
        mycoll.set_compression("auto")


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 2)
def test_an_unknown_mode_is_refused(rank):
    with pytest.raises((ValueError, dist.DistBackendError), match="MYCOLL_COMPRESSION"):
        rank.new_group(env={"MYCOLL_COMPRESSION": "int3"})
    with pytest.raises(ValueError, match="int3"):
        mycoll.set_compression("int3")
    with pytest.raises(TypeError, match="must be a name"):
        mycoll.set_compression(None)
    assert mycoll.stats().compression == "auto"


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 2)
@pytest.mark.parametrize("mode", LOSSY)
def test_reproducible_sums_refuse_a_lossy_mode(rank, mode):
    with pytest.raises((ValueError, dist.DistBackendError), match="reproducible"):
        rank.new_group(env={"MYCOLL_REPRODUCIBLE": "1", "MYCOLL_COMPRESSION": mode})
    with across_hosts(rank, MYCOLL_REPRODUCIBLE="1") as group:
        with pytest.raises(ValueError, match="reproducible"):
            mycoll.set_compression(mode, group)
        assert mycoll.stats(group).compression == "auto"


@pytest.mark.device("cpu")
@pytest.mark.ranks(2, 2)
@pytest.mark.parametrize("other", ["off", "int4"])
def test_ranks_that_start_with_different_lossy_modes_are_told(rank, other):
    with pytest.raises(dist.DistBackendError, match="MYCOLL_COMPRESSION=int8"):
        rank.new_group(env=on_hosts(rank, MYCOLL_COMPRESSION=("int8", other)[rank.index]))


@pytest.mark.ranks(2, 3)
@pytest.mark.parametrize("other", ["auto", "int4"])
def test_ranks_that_switch_to_different_lossy_modes_are_told(rank, other):
    def large_sum():
        dist.all_reduce(torch.ones(100_000, device=rank.device), group=group)
        dist.barrier(group)

    with rank.doomed_group(on_hosts(rank)) as group:
        mycoll.set_compression("int8" if rank.index == 1 else other, group)
        Scenario("all_reduce").check(rank, group)  # Too small to be affected.
        dist.barrier()
        with pytest.raises(dist.DistBackendError, match=r"ranks disagree.* float32 as int8"):
            large_sum()
