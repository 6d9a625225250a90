"""Finds out which ranks see which shards, and that they all see the same ones."""

import socket
from contextlib import ExitStack
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from mycoll._weights.checkpoint import find_checkpoint
from mycoll._weights.peers import Peers
from mycoll._weights.shard import BLOCK, Entry, Shard, open_shard

# A rank that meets one of these does not see the file, and gets it from the others.
UNSEEN = FileNotFoundError, NotADirectoryError, PermissionError

# How many blocks of a checkpoint a rank reads to compare it with the other ranks' copies. Between
# these bounds, all ranks' samples together make up this share of its size.
FEWEST_SAMPLES, MOST_SAMPLES = 32, 1024
SAMPLED_SHARE = 0.01


@dataclass(frozen=True)
class Part:
    """A shard, as one rank knows it once all have agreed on it."""

    entries: list[Entry]
    readers: list[int]  # The ranks that see it.
    own: Shard | None  # None if this rank does not.


@dataclass(frozen=True)
class Survey:
    parts: list[Part]
    is_cached_everywhere: bool  # Whether every rank has all of it in its page cache.
    spans_hosts: bool


@dataclass
class _View:
    """What one rank tells the others."""

    device_type: str
    host: str = field(default_factory=socket.gethostname)
    path: str = ""
    names: list[str] = field(default_factory=list)  # Empty if it cannot tell which shards exist.
    fingerprints: dict[str, bytes] = field(default_factory=dict)  # Of those that it sees.
    refusals: dict[str, str] = field(default_factory=dict)  # Why it does not see the others.
    is_cached: bool = False


def survey(path: str | PathLike[str], device_type: str, peers: Peers, files: ExitStack) -> Survey:
    """A collective. The shards stay open until `files` is closed."""
    own: dict[str, Shard] = {}
    views = peers.each(lambda: _look(Path(path), _View(device_type), peers.size, own, files))
    if len({view.device_type for view in views}) > 1:
        raise ValueError("mycoll: some ranks load to the CPU, and others to a GPU")

    parts = []
    for name in _agreed_names(views):
        readers = _agreed_readers(views, name)
        entries = own[name].entries if name in own else []
        if len(readers) < peers.size:
            entries = peers.from_rank(readers[0], entries)
        parts.append((name, Part(entries, readers, own.get(name))))
    _check_distinct(parts)
    is_cached = all(view.is_cached for view in views)
    return Survey([part for _, part in parts], is_cached, len({view.host for view in views}) > 1)


def _look(path: Path, view: _View, ranks: int, own: dict[str, Shard], files: ExitStack) -> _View:
    """Opens the shards that this rank sees into `own`, and returns `view` with the findings."""
    view.path = str(path)
    try:
        checkpoint = find_checkpoint(path.expanduser())
    except UNSEEN as error:
        view.refusals[""] = str(error)
        return view
    for name, file in checkpoint.shards.items():
        try:
            own[name] = files.enter_context(open_shard(file, name, checkpoint.weight_map))
        except UNSEEN as error:
            view.refusals[name] = str(error)
    if own or "" not in checkpoint.shards:  # A missing path may be a folder on other ranks.
        view.names = list(checkpoint.shards)

    fewest, most = (
        max(bound // len(checkpoint.shards), 1) for bound in (FEWEST_SAMPLES, MOST_SAMPLES)
    )
    for name, shard in own.items():
        affordable = int(SAMPLED_SHARE * shard.status.st_size) // (ranks * BLOCK)
        samples = min(max(affordable, fewest), most)
        view.fingerprints[name] = shard.fingerprint(samples) if ranks > 1 else b""
    view.is_cached = not view.refusals and all(one.cached_share == 1 for one in own.values())
    return view


def _agreed_names(views: list[_View]) -> list[str]:
    listers = [rank for rank, view in enumerate(views) if view.names]
    if not listers:
        raise FileNotFoundError(f"mycoll: no rank can open the checkpoint: {views[0].refusals['']}")
    first = views[listers[0]]
    for rank in listers:
        if odd := set(views[rank].names) ^ set(first.names):
            raise ValueError(
                f"mycoll: ranks {listers[0]} and {rank} see different files at {first.path}: "
                f"only one has a shard {max(odd)!r}"
            )
    return first.names


def _agreed_readers(views: list[_View], name: str) -> list[int]:
    readers = [rank for rank, view in enumerate(views) if name in view.fingerprints]
    if not readers:
        why = next(view.refusals[name] for view in views if name in view.refusals)
        raise FileNotFoundError(f"mycoll: no rank can open a shard of the checkpoint: {why}")
    first = views[readers[0]]
    for rank in readers:
        if views[rank].fingerprints[name] != first.fingerprints[name]:
            raise ValueError(
                f"mycoll: ranks {readers[0]} and {rank} see different files at {first.path}: "
                f"their tensors differ{name and f' in {name}'}"
            )
    return readers


def _check_distinct(parts: list[tuple[str, Part]]) -> None:
    shard_of: dict[str, str] = {}
    for name, part in parts:
        for entry in part.entries:
            if (other := shard_of.setdefault(entry.name, name)) != name:
                raise ValueError(
                    f"mycoll: both {other} and {name} have a tensor {entry.name!r}; "
                    "name one file, or an index"
                )
