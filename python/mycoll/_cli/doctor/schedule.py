"""Which links to measure, and when."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from mycoll._cli.doctor.facts import Pair, Placement

MOST_RANKS_FOR_ALL_PAIRS = 8

# A rank's peer in each round, or None where it sits out.
Turns = list[int | None]


def ranks_by_host(placements: Sequence[Placement]) -> list[list[int]]:
    hosts = defaultdict(list)
    for rank, placement in enumerate(placements):
        hosts[placement.host].append(rank)
    return list(hosts.values())


def choose_pairs(placements: Sequence[Placement], device: str) -> list[Pair]:
    """Returns the pairs of ranks whose links are to be measured.

    A rank gets at least two peers where possible, so that a slow rank can be told from a slow link.
    """
    hosts = ranks_by_host(placements)
    pairs = list(_pairs_between_hosts(hosts))
    for ranks in hosts:
        gpus = [gpu.uuid for rank in ranks if (gpu := placements[rank].gpu)]
        if device == "cuda" and len(set(gpus)) < len(gpus):
            reach = 1  # Calls between time-sliced ranks are slow, so measure only neighbours.
        else:
            reach = len(ranks) // 2 if len(ranks) <= MOST_RANKS_FOR_ALL_PAIRS else 2
        for step in range(1, reach + 1):
            pairs += zip(ranks, ranks[step:] + ranks[:step], strict=True)
    return sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})


def _pairs_between_hosts(hosts: list[list[int]]) -> Iterator[Pair]:
    """Yields pairs across hosts, matching equal local ranks since they tend to share a rail.

    Each host is paired with the next two. With only two hosts, a rank's second peer is the next
    local rank on the other host.
    """
    if len(hosts) == 1:
        return
    steps = [(1, 0), (2, 0)] if len(hosts) > 2 else [(1, 0), (1, 1)]
    for (index, ranks), (host_step, local_rank_step) in itertools.product(enumerate(hosts), steps):
        others = hosts[(index + host_step) % len(hosts)]
        for local_rank, rank in enumerate(ranks):
            yield rank, others[(local_rank + local_rank_step) % len(others)]


def assign_turns(pairs: Iterable[Pair], placements: Sequence[Placement]) -> list[Turns]:
    """Schedules the pairs into rounds, and returns each rank's peer in every round.

    A host is in at most one pair per round, so measurements do not compete for a NIC or a core.
    """
    busy: dict[str, set[int]] = defaultdict(set)
    peers: list[dict[int, int]] = [{} for _ in placements]
    turns = 0
    for first, second in pairs:
        ours, theirs = busy[placements[first].host], busy[placements[second].host]
        free = next(turn for turn in itertools.count() if turn not in ours and turn not in theirs)
        ours.add(free)
        theirs.add(free)
        peers[first][free], peers[second][free] = second, first
        turns = max(turns, free + 1)
    return [[peer_in.get(turn) for turn in range(turns)] for peer_in in peers]
