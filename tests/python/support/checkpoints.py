"""Checkpoints for the tests of `mycoll.load_file`."""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import safetensors.torch
import torch
import torch.distributed as dist

from mycoll._weights import paging
from programs import output_of

INDEX = "model.safetensors.index.json"


def random_tensor(shape, dtype, seed=0):
    """Has random bits, so floats include NaNs with payloads."""
    tensor = torch.empty(shape, dtype=dtype)
    generator = torch.Generator().manual_seed(seed)
    bytes_of(tensor).random_(2 if dtype == torch.bool else 256, generator=generator)
    return tensor


def bytes_of(tensor):
    return (
        tensor.view(-1).view(torch.uint8) if tensor.numel() else torch.empty(0, dtype=torch.uint8)
    )


def layers(count, seed=0, prefix="layer"):
    return {
        f"{prefix}.{n}": random_tensor((300, 101 + n), torch.bfloat16, seed + n)
        for n in range(count)
    }


def save_shards(folder, count=3, has_index=True):
    """Returns the tensors of all shards."""
    everything, weight_map = {}, {}
    for n in range(count):
        name, tensors = shard_name(n, count), layers(4, 10 * n, f"block{n}")
        safetensors.torch.save_file(tensors, folder / name)
        everything |= tensors
        weight_map |= dict.fromkeys(tensors, name)
    if has_index:
        (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    return everything


def shard_name(index, count=3):
    return f"model-{index + 1:05}-of-{count:05}.safetensors"


def assert_same(loaded, expected, device):
    def described(tensors):
        return {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}

    assert described(loaded) == described(expected)
    for name, tensor in loaded.items():
        assert tensor.device == device
        assert bytes_of(tensor.cpu()).equal(bytes_of(expected[name])), name


@contextmanager
def own_folder():
    """Yields a folder that only this rank knows, as on a host of its own."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@contextmanager
def shared_folder():
    """Yields a folder that all ranks know.

    It is no place for a FileStore, whose destructor hangs if the folder goes at that moment.
    """
    names = [tempfile.mkdtemp() if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(names)
    yield Path(names[0])
    dist.barrier()
    if dist.get_rank() == 0:
        shutil.rmtree(names[0])


def cached(share):
    """Makes files seem to be in the page cache to this extent, on whatever file system."""
    return mock.patch.object(paging, "cached_share", return_value=share)


def skip_if_in_memory(path):
    if "tmpfs" in output_of("stat", "--file-system", "--format=%T", path):
        pytest.skip("the temporary folder is on no disk")


def evict(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
