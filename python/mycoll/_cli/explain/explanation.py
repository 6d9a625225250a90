"""What the scheduler would do with a call, and why."""

from dataclasses import dataclass, field, replace
from typing import Any

from mycoll._topo.model import Machine
from mycoll._torch import loader

IN_PLACE = ("all_reduce", "reduce", "broadcast")
COLLECTIVES = (*IN_PLACE, "all_gather", "reduce_scatter", "all_to_all", "gather", "scatter")
MOST_RANKS = 16384


class ExplainError(Exception):
    pass


@dataclass(frozen=True)
class Call:
    collective: str
    bytes: int  # The larger of a rank's input and output.
    dtype: str
    device: str
    nodes: int
    ranks_per_node: int
    has_p2p: bool = True

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node


@dataclass(frozen=True)
class Load:
    """On the busiest link of its kind."""

    link: str
    gigabytes_per_second: float
    bytes: float
    microseconds: float


@dataclass(frozen=True)
class Candidate:
    algorithm: str
    objection: str | None = None  # If there is one, it has none of the rest.
    protocol: str | None = None
    channels: int | None = None
    microseconds: float | None = None
    lane_microseconds: float | None = None  # If no lane had to wait for a busy link.
    simulated_microseconds: float | None = None
    loads: list[Load] = field(default_factory=list)  # The heaviest first.


@dataclass(frozen=True)
class Peer:
    rank: int
    path: str
    gigabytes_per_second: float | None


@dataclass(frozen=True)
class Explanation:
    call: Call
    chosen: Candidate
    stages: int  # Of rank 0's plan, like the peers.
    passes: int
    lanes: int
    peers: list[Peer]
    rings: list[list[int]]  # Through the first node.
    others: list[Candidate]  # The fastest first.
    compression: str  # The mode that applies to this call.
    network_bytes: int  # What all ranks send between hosts, before compression.
    wire_bytes: int  # An estimate of the same after it, for typical training data on a slow link.


def explain(call: Call, machine: Machine, tuning: object = None) -> Explanation:
    """Follows the environment's settings, as a group would."""
    if call.ranks > MOST_RANKS:
        raise ExplainError(f"a group can have at most {MOST_RANKS} ranks, not {call.ranks}")
    adapter = loader.load()
    part = call.bytes if call.collective in IN_PLACE else max(call.bytes // call.ranks, 1)
    group = machine.inventory, call.nodes, call.ranks_per_node, call.device == "cuda"
    try:
        found = adapter.explain(
            *group, call.collective, call.dtype, part, call.has_p2p, tuning or adapter.Tuning()
        )
    except ValueError as error:
        raise ExplainError(str(error).removeprefix("mycoll: ")) from None
    chosen, *others = map(_candidate, found["candidates"])
    within_device = "same GPU" if call.device == "cuda" else "shared memory"
    peers = [
        Peer(rank, within_device if path == "same GPU" else path, bandwidth or None)
        for rank, path, bandwidth in found["peers"]
    ]
    shape = found["stages"], found["passes"], found["lanes"]
    traffic = found["compression"], round(found["network_bytes"]), round(found["wire_bytes"])
    call = replace(call, has_p2p=found["has_p2p"])
    return Explanation(call, chosen, *shape, peers, found["rings"], others, *traffic)


def _candidate(entry: dict[str, Any]) -> Candidate:
    loads = [Load(*load) for load in entry.pop("loads", [])]
    return Candidate(**entry, loads=loads)
