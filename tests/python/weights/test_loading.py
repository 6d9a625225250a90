"""What `mycoll.load_file` returns, and how much each rank reads for it."""

import json
import os
import random
import struct
from unittest import mock

import pytest
import safetensors.torch
import torch
import torch.distributed as dist

import mycoll
from checkpoints import (
    INDEX,
    assert_same,
    bytes_of,
    cached,
    layers,
    own_folder,
    random_tensor,
    save_shards,
    shard_name,
    shared_folder,
)
from mycoll._weights import shard, storage
from programs import assert_all_succeed, run_ranks

DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E8M0": torch.float8_e8m0fnu,
    "F4": torch.float4_e2m1fn_x2,
    "I16": torch.int16,
    "U16": torch.uint16,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I32": torch.int32,
    "U32": torch.uint32,
    "F32": torch.float32,
    "I64": torch.int64,
    "U64": torch.uint64,
    "F64": torch.float64,
    "C64": torch.complex64,
}
SHAPES = (0,), (3, 0, 2), (), (1,), (7, 3), (70_001,)


def save_unaligned(path, seed):
    """Saves every dtype and shape in a random order and with no padding, as other writers may."""
    cases = [(code, shape) for code in DTYPES for shape in SHAPES if shape or code != "F4"]
    random.Random(seed).shuffle(cases)
    header, data, tensors = {}, bytearray(), {}
    for n, (code, shape) in enumerate(cases):
        name = f"tensor {n} \N{SNOWMAN}"
        tensors[name] = random_tensor(shape, DTYPES[code], n)
        start = len(data)
        data += bytes_of(tensors[name]).numpy().tobytes()
        saved = [*shape[:-1], 2 * shape[-1]] if code == "F4" else shape  # torch packs two in one.
        header[name] = {"dtype": code, "shape": saved, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return tensors


def counting_reads():
    return mock.patch.object(
        storage.Storage, "read", autospec=True, side_effect=storage.Storage.read
    )


def bytes_read(reads):
    return sum(stop - start for _, _, start, stop, _ in (call.args for call in reads.mock_calls))


@pytest.mark.parametrize("share", [0, 1, None], ids=["cold", "warm", "unknown"])
def test_every_dtype_and_shape_is_as_safetensors_loads_it(rank, share):
    with own_folder() as folder, cached(share):
        path = folder / f"name of rank {rank.index}"
        expected = save_unaligned(path, seed=1)
        assert_same(safetensors.torch.load_file(path), expected, torch.device("cpu"))
        loaded = mycoll.load_file(path, rank.device)
    assert_same(loaded, expected, rank.device)
    orders = [None] * rank.size
    dist.all_gather_object(orders, list(loaded))
    assert orders == [list(loaded)] * rank.size


@pytest.mark.ranks(2)
def test_each_rank_reads_only_its_share(rank):
    with own_folder() as folder, cached(0), counting_reads() as reads:
        path, expected = folder / "model.safetensors", layers(100)
        safetensors.torch.save_file(expected, path)
        assert_same(mycoll.load_file(str(path), rank.device.type), expected, rank.device)
        assert bytes_read(reads) == pytest.approx(path.stat().st_size / rank.size, rel=0.1)


@pytest.mark.ranks(2)
def test_a_file_that_all_ranks_share_is_not_sampled(rank):
    with (
        shared_folder() as folder,
        cached(0),
        mock.patch.object(shard.Shard, "fingerprint") as hashed,
    ):
        if rank.index == 0:
            safetensors.torch.save_file(layers(5), folder / "model.safetensors")
        dist.barrier()
        assert_same(mycoll.load_file(folder, rank.device), layers(5), rank.device)
    hashed.assert_not_called()


@pytest.mark.ranks(2)
def test_a_file_that_all_ranks_on_several_hosts_have_cached_crosses_no_network(rank):
    with (
        own_folder() as folder,
        cached(1),
        mock.patch.dict(os.environ, {"MYCOLL_HOSTID": str(rank.index)}),
        mock.patch.object(dist, "broadcast") as broadcast,
    ):
        expected = save_shards(folder)
        assert_same(mycoll.load_file(folder, rank.device), expected, rank.device)
    broadcast.assert_not_called()


@pytest.mark.parametrize(("name", "has_index"), [("", True), ("", False), (INDEX, True)])
def test_shards_load_by_their_index_or_folder(rank, name, has_index):
    with own_folder() as folder, cached(0):
        expected = save_shards(folder, has_index=has_index)
        (folder / "._model.safetensors").write_bytes(b"from macOS")
        loaded = mycoll.load_file(folder / name, rank.device)
    assert_same(loaded, expected, rank.device)
    assert len({tensor.untyped_storage().data_ptr() for tensor in loaded.values()}) == len(loaded)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("name", ["", "absent", INDEX])
def test_one_rank_that_sees_the_files_is_enough(rank, name):
    with own_folder() as folder, own_folder() as empty:
        expected = save_shards(folder)
        path = folder if rank.index == rank.size - 1 else empty / name
        assert_same(mycoll.load_file(path, rank.device), expected, rank.device)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("has_index", [True, False])
def test_ranks_may_each_see_some_shards(rank, has_index):
    with own_folder() as folder:
        expected = save_shards(folder, has_index=has_index)
        for n in range(3):
            if n % rank.size != rank.index:
                (folder / shard_name(n)).unlink()
        assert_same(mycoll.load_file(folder, rank.device), expected, rank.device)


@pytest.mark.ranks(3, 4)
def test_a_subgroup_loads_by_itself(rank):
    group = dist.new_group([1, 2])
    if rank.index == 0:
        with pytest.raises(ValueError, match="of which this rank is a member"):
            mycoll.load_file("model.safetensors", rank.device, group)
    if rank.index in (1, 2):
        with own_folder() as folder:
            expected = save_shards(folder)
            path = folder if rank.index == 2 else folder / "absent"
            assert_same(mycoll.load_file(path, rank.device, group), expected, rank.device)
        dist.destroy_process_group(group)


@pytest.mark.ranks(2, 2)
def test_a_group_from_a_store_loads(rank):
    store = dist.PrefixStore("apart", dist.group.WORLD.get_group_store())
    with own_folder() as folder:
        group = mycoll.make_group(store, rank.index, rank.size)
        expected = save_shards(folder)
        path = folder if rank.index else folder / "absent"
        assert_same(mycoll.load_file(path, rank.device, group), expected, rank.device)
        group.shutdown()


@pytest.mark.ranks(1, 2)
@pytest.mark.parametrize("mode", ["inference", "meta"])
def test_torchs_modes_and_random_numbers_are_left_alone(rank, mode):
    with own_folder() as folder:
        expected = save_shards(folder)
        path = folder if rank.index == 0 else folder / "absent"
        states = random.getstate(), torch.get_rng_state().tolist()
        with torch.inference_mode() if mode == "inference" else torch.device("meta"):
            loaded = mycoll.load_file(path, rank.device)
    assert (random.getstate(), torch.get_rng_state().tolist()) == states
    assert_same(loaded, expected, rank.device)


@pytest.mark.ranks(1, 2)
def test_a_file_without_tensors_gives_none(rank):
    with own_folder() as folder, cached(0):
        safetensors.torch.save_file({}, folder / "model.safetensors")
        assert mycoll.load_file(folder, rank.device) == {}


@pytest.mark.ranks(2, 2)
def test_weights_are_compressed_between_hosts(rank):
    settings = {"MYCOLL_HOSTID": str(rank.index), "MYCOLL_COMPRESSION": "lossless"}
    weights = torch.randn(1 << 22, generator=torch.Generator().manual_seed(0)).bfloat16()
    with own_folder() as folder, cached(0), rank.passing_group(settings) as group:
        safetensors.torch.save_file({"weights": weights}, folder / "model.safetensors")
        assert_same(mycoll.load_file(folder, rank.device, group), {"weights": weights}, rank.device)
        stats = mycoll.stats(group)
    assert stats.wire_bytes < 0.8 * stats.network_bytes


def test_a_tensor_over_4_gibibytes_needs_little_other_memory(tmp_path, device):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") < 15 << 30:
        pytest.skip("two ranks need 8 GiB of memory for their results")
    size, path = (4 << 30) + 12345, tmp_path / "sparse.safetensors"
    text = json.dumps({"large": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}})
    marks = {0: 1, (1 << 31) + 1: 2, (1 << 32) + 2: 3, size - 1: 4}
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text.encode())
        for offset, value in marks.items():
            file.seek(8 + len(text) + offset)
            file.write(bytes([value]))
    body = f"""
        import mycoll, resource
        join(seconds=300)
        dist.all_reduce(torch.zeros(1, device=device))
        def peak():
            on_host = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            return on_host + torch.cuda.max_memory_allocated()
        before = peak()
        large = mycoll.load_file({str(path)!r}, device)["large"]
        assert peak() - before - {size} < 256 << 20
        assert {{offset: int(large[offset]) for offset in {list(marks)}}} == {marks}
        assert large[:-57].view(torch.int64).count_nonzero() == 3
    """
    try:
        assert_all_succeed(run_ranks(body, tmp_path, device))
    finally:
        path.unlink()
