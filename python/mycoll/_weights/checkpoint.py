"""Finds the shards, the safetensors files, that a checkpoint's path stands for."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

MOST_INDEX_BYTES = 100 << 20  # As safetensors limits a header.
NUMBERED_SHARD = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.safetensors")


@dataclass(frozen=True)
class Checkpoint:
    # By their names within the checkpoint. A single file's is empty, since ranks may each have
    # their own name for it.
    shards: dict[str, Path]
    weight_map: dict[str, str] = field(default_factory=dict)  # Each tensor's shard, from an index.


def find_checkpoint(path: Path) -> Checkpoint:
    """Raises FileNotFoundError if a folder has no weights. The shards need not exist."""
    if path.is_dir():
        return _in_folder(path)
    return _from_index(path) if path.suffix == ".json" else Checkpoint({"": path})


def _in_folder(folder: Path) -> Checkpoint:
    # Hidden files include the "._" twins that macOS puts into archives.
    names = sorted(file.name for file in folder.iterdir() if not file.name.startswith("."))
    indices = [name for name in names if name.endswith(".safetensors.index.json")]
    if len(indices) > 1:
        raise ValueError(f"{folder} has several indices; name one of {', '.join(indices)}")
    if indices:
        return _from_index(folder / indices[0])

    shards = {name for name in names if name.endswith(".safetensors")}
    if not shards:
        raise FileNotFoundError(f"{folder} has no .safetensors file")
    # Numbered shards tell which others belong to them, so that a missing one is noticed.
    numbered = filter(None, map(NUMBERED_SHARD.fullmatch, shards))
    for stem, count in {(match["stem"], int(match["count"])) for match in numbered}:
        first = 0 if f"{stem}-00000-of-{count:05}.safetensors" in shards else 1
        shards |= {f"{stem}-{first + n:05}-of-{count:05}.safetensors" for n in range(count)}
    return Checkpoint({name: folder / name for name in sorted(shards)})


def _from_index(index: Path) -> Checkpoint:
    if index.stat().st_size > MOST_INDEX_BYTES:
        raise ValueError(f"{index} is too large for an index: over {MOST_INDEX_BYTES >> 20} MiB")
    try:
        content = json.loads(index.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{index} is not valid JSON: {error}") from error
    weight_map = content.get("weight_map") if isinstance(content, dict) else None
    if not isinstance(weight_map, dict) or {type(name) for name in weight_map.values()} != {str}:
        raise ValueError(f'{index} has no "weight_map" from names of tensors to names of files')

    root = _root_of(index.parent)
    names = {name: str(PurePosixPath(name)) for name in set(weight_map.values())}
    shards = {name: index.parent / name for name in sorted(set(names.values()))}
    for name, path in shards.items():
        leaves = name.startswith("/") or ".." in PurePosixPath(name).parts
        if leaves or not path.resolve().is_relative_to(root):
            raise ValueError(f"{index} names {name!r}, which is outside its folder")
    return Checkpoint(shards, {tensor: names[name] for tensor, name in weight_map.items()})


def _root_of(folder: Path) -> Path:
    """Where an index's links may lead: its folder, or the Hugging Face cache that holds it.

    In that cache, a model's folder is `CACHE/MODEL/snapshots/REVISION`, and all its files are links
    to blobs elsewhere.
    """
    folder = folder.resolve()
    for parent in folder.parents:
        if parent.name == "snapshots" and parent.parent.name.startswith("models--"):
            return parent.parents[1]
    return folder
