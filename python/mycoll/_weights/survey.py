"""Finds out which ranks see which shards, and that they all see the same ones."""

import hashlib
import socket
from contextlib import ExitStack
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from mycoll._torch import loader
from mycoll._weights.checkpoint import find_checkpoint
from mycoll._weights.peers import Peers
from mycoll._weights.shard import BLOCK, Entry, Shard, open_shard

# A rank that meets one of these does not see the file, and gets it from the others.
UNSEEN = FileNotFoundError, NotADirectoryError, PermissionError

# Copies of a checkpoint are compared by samples. Those of all ranks make up at most this share of
# its size, except that each rank may always read from so many of its tensors.
SAMPLED_SHARE = 0.02
TENSORS_ALWAYS_SAMPLED = 512


@dataclass(frozen=True)
class Part:
    """A shard, as one rank knows it once all have agreed on it."""

    name: str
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

    path: str
    host: tuple[str, str]
    names: list[str] = field(default_factory=list)  # Empty if it cannot tell which shards exist.
    identities: dict[str, object] = field(default_factory=dict)  # Of the shards that it sees.
    refusals: dict[str, str] = field(default_factory=dict)  # Why it does not see the others.
    is_cached: bool = False


def survey(path: str | PathLike[str], peers: Peers, files: ExitStack) -> Survey:
    """A collective. The shards stay open until `files` is closed."""
    own: dict[str, Shard] = {}
    views = peers.each(lambda: _look(Path(path), own, files))
    readers = {name: _readers_of(name, views) for name in _agreed_names(views)}
    is_cached = all(view.is_cached for view in views)
    _compare_copies(readers, views, own, peers, is_cached)

    parts = []
    for name, ranks in readers.items():
        entries = own[name].entries if name in own else []
        if len(ranks) < peers.size:
            entries = peers.from_rank(ranks[0], entries)
        parts.append(Part(name, entries, ranks, own.get(name)))
    _check_distinct(parts)
    return Survey(parts, is_cached, len({view.host for view in views}) > 1)


def _look(path: Path, own: dict[str, Shard], files: ExitStack) -> _View:
    """Opens the shards that this rank sees into `own`."""
    view = _View(str(path), (socket.gethostname(), loader.load().read_settings()["host_id"]))
    try:
        checkpoint = find_checkpoint(path.expanduser())
    except UNSEEN as error:
        view.refusals[""] = str(error)
        return view
    index = hashlib.sha256(repr(checkpoint.weight_map).encode()).digest()
    for name, file in checkpoint.shards.items():
        try:
            own[name] = files.enter_context(open_shard(file, name, checkpoint.weight_map))
            view.identities[name] = own[name].identity, index
        except UNSEEN as error:
            view.refusals[name] = str(error)
    if own or "" not in checkpoint.shards:  # A missing path may be a folder on other ranks.
        view.names = list(checkpoint.shards)
    view.is_cached = not view.refusals and all(one.cached_share == 1 for one in own.values())
    return view


def _agreed_names(views: list[_View]) -> list[str]:
    listers = [rank for rank, view in enumerate(views) if view.names]
    if not listers:
        raise FileNotFoundError(f"mycoll: no rank can open the checkpoint: {views[0].refusals['']}")
    names = views[listers[0]].names
    for rank in listers:
        if odd := set(views[rank].names) ^ set(names):
            raise _difference(listers[0], rank, views, f"only one has a shard {max(odd)!r}")
    return names


def _readers_of(name: str, views: list[_View]) -> list[int]:
    readers = [rank for rank, view in enumerate(views) if name in view.identities]
    if not readers:
        why = next(view.refusals[name] for view in views if name in view.refusals)
        raise FileNotFoundError(f"mycoll: no rank can open a shard of the checkpoint: {why}")
    return readers


def _compare_copies(
    readers: dict[str, list[int]],
    views: list[_View],
    own: dict[str, Shard],
    peers: Peers,
    is_cached: bool,
) -> None:
    copied = [
        name
        for name, ranks in readers.items()
        if len({views[rank].identities[name] for rank in ranks}) > 1
    ]
    if not copied:
        return

    def fingerprint(name: str) -> bytes:
        size = own[name].status.st_size
        affordable = size if is_cached else int(SAMPLED_SHARE * size) // (peers.size * BLOCK)
        return own[name].fingerprint(max(TENSORS_ALWAYS_SAMPLED // len(readers), 1), affordable)

    prints = peers.each(lambda: {name: fingerprint(name) for name in copied if name in own})
    for name in copied:
        first, *others = readers[name]
        for rank in others:
            if prints[rank][name] != prints[first][name]:
                raise _difference(first, rank, views, f"the tensors of {name or 'the file'} differ")


def _difference(first: int, second: int, views: list[_View], how: str) -> ValueError:
    where = views[first].path
    return ValueError(f"mycoll: ranks {first} and {second} see different files at {where}: {how}")


def _check_distinct(parts: list[Part]) -> None:
    shard_of: dict[str, str] = {}
    for part in parts:
        for entry in part.entries:
            if (other := shard_of.setdefault(entry.name, part.name)) != part.name:
                raise ValueError(
                    f"mycoll: both {other} and {part.name} have a tensor {entry.name!r}; "
                    "name one file, or an index"
                )
