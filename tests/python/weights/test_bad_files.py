"""All ranks raise the same error for a bad checkpoint, and the group stays usable."""

import errno
import json
import os
from unittest import mock

import pytest
import safetensors.torch
import torch
import torch.distributed as dist

import mycoll
from checkpoints import INDEX, assert_same, cached, layers, own_folder, save_shards, shard_name
from mycoll._weights import checkpoint, cufile, gathering, storage

pytestmark = pytest.mark.ranks(2, 3)


def assert_all_raise(rank, path, kind, words, device=None):
    with pytest.raises(kind, match=words) as caught:
        mycoll.load_file(path, device or rank.device)
    ours = caught.type, str(caught.value)
    errors = [None] * rank.size
    dist.all_gather_object(errors, ours)
    assert errors == [ours] * rank.size
    with own_folder() as folder, cached(0):
        expected = save_shards(folder)
        assert_same(mycoll.load_file(folder, rank.device), expected, rank.device)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("model.safetensors", "No such file.*model.safetensors"),
        (INDEX, f"No such file.*{INDEX}"),
        ("", "has no .safetensors file"),
    ],
)
def test_a_checkpoint_that_no_rank_sees(rank, name, words):
    with own_folder() as folder:
        assert_all_raise(rank, folder / name, FileNotFoundError, f"no rank can open .*{words}")


@pytest.mark.parametrize("has_index", [True, False])
def test_a_shard_that_no_rank_sees(rank, has_index):
    with own_folder() as folder:
        save_shards(folder, has_index=has_index)
        (folder / shard_name(2)).unlink()
        assert_all_raise(rank, folder, FileNotFoundError, f"no rank can open .*{shard_name(2)}")


DAMAGES = {
    "empty": lambda data: b"",
    "cut in the header": lambda data: data[:20],
    "cut in the data": lambda data: data[:-1],
    "longer": lambda data: data + b"\0",
    "huge header": lambda data: b"\xff" * 8 + data[8:],
    "no JSON": lambda data: data[:8] + b"]" + data[9:],
    "wrong shape": lambda data: data.replace(b"[300,", b"[301,"),
    "a pickle": lambda data: b"PK\3\4" + data,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_malformed_file_on_one_rank(rank, damage):
    with own_folder() as folder:
        save_shards(folder)
        if rank.index == 1:
            path = folder / shard_name(1)
            path.write_bytes(DAMAGES[damage](path.read_bytes()))
        words = f"on rank 1, .*{shard_name(1)} is truncated, or not a safetensors file"
        assert_all_raise(rank, folder, ValueError, words)


def test_what_only_stands_in_for_a_file(rank):
    with own_folder() as folder:
        (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
        assert_all_raise(rank, folder / "pointer", ValueError, "git lfs pull")
        os.mkfifo(folder / "pipe")
        assert_all_raise(rank, folder / "pipe", ValueError, "not a regular file")


@pytest.mark.parametrize("share", [0, 1], ids=["cold", "warm"])
@pytest.mark.parametrize("difference", ["values", "name", "dtype"])
def test_ranks_that_see_different_files(rank, difference, share):
    tensors = layers(300)
    if rank.index == 1:
        odd = tensors.pop("layer.7")
        tensors |= {
            "values": {"layer.7": odd.flip(0)},
            "name": {"layer.7b": odd},
            "dtype": {"layer.7": odd.view(torch.float16)},
        }[difference]
    with own_folder() as folder, cached(share):
        safetensors.torch.save_file(tensors, folder / "model.safetensors")
        assert_all_raise(rank, folder, ValueError, "ranks 0 and 1 see different files.* of model")


def test_cached_copies_are_compared_at_each_tensors_ends_too(rank):
    tensors = layers(20)
    tensors["layer.7"][0] = rank.index
    with own_folder() as folder, cached(1):
        safetensors.torch.save_file(tensors, folder / "model.safetensors")
        assert_all_raise(rank, folder, ValueError, "ranks 0 and 1 see different files")


def test_ranks_that_see_different_shards(rank):
    with own_folder() as folder:
        save_shards(folder, count=2 + rank.index)
        assert_all_raise(rank, folder, ValueError, "ranks 0 and 1 see different files.* only one")


def test_a_failed_read_ends_the_load_early(rank):
    def read(self, descriptor, start, size, original=storage.Buffer.read):
        if rank.index == 1 and start > 200_000:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return original(self, descriptor, start, size)

    with own_folder() as folder:
        safetensors.torch.save_file(layers(100), folder / "model.safetensors")
        with (
            cached(0),
            mock.patch.object(cufile, "open_driver", side_effect=OSError),
            mock.patch.object(storage.Buffer, "read", read),
            mock.patch.object(gathering, "CHUNKS_PER_CHECK", 8),
            mock.patch.object(dist, "broadcast", wraps=dist.broadcast) as broadcast,
        ):
            words = "on rank 1, cannot read .*model.safetensors: Input/output error"
            with pytest.raises(OSError, match=words):
                mycoll.load_file(folder, rank.device)
        assert broadcast.call_count == 8
        assert_same(mycoll.load_file(folder, rank.device), layers(100), rank.device)


def truncate(path):
    os.truncate(path, 9999)


@pytest.mark.parametrize(
    ("change", "words"),
    [(truncate, "has become shorter"), (os.utime, "changed while")],
    ids=["truncated", "rewritten"],
)
def test_a_file_that_changes_during_the_load(rank, change, words):
    with own_folder() as folder:
        path = folder / "model.safetensors"
        safetensors.torch.save_file(layers(20), path)
        os.utime(path, (0, 0))

        def prepare(self, shard, original=storage.Storage.prepare):
            if rank.index == 1 and shard.path == path:
                change(path)
            return original(self, shard)

        with cached(0), mock.patch.object(storage.Storage, "prepare", prepare):
            assert_all_raise(rank, path, OSError, f"on rank 1, .*{words}")


def test_a_rank_without_memory(rank):
    def prepare(self, shard, original=storage.Storage.prepare):
        if rank.index == 1 and shard.path.name == "large.safetensors":
            raise torch.OutOfMemoryError("out of memory")
        return original(self, shard)

    with own_folder() as folder, cached(0), mock.patch.object(storage.Storage, "prepare", prepare):
        safetensors.torch.save_file(layers(2), folder / "large.safetensors")
        assert_all_raise(rank, folder, torch.OutOfMemoryError, "on rank 1, out of memory")


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("cuda:99", ValueError, "there is no GPU cuda:99"),
        ("meta", ValueError, "not to meta"),
        ("gpu", RuntimeError, "device string: gpu"),
    ],
)
def test_a_bad_device_on_one_rank(rank, name, kind, words):
    device = name if rank.index == 1 else rank.device
    assert_all_raise(rank, "model.safetensors", kind, f"on rank 1, .*{words}", device)


@pytest.mark.device("cuda")
def test_ranks_that_load_to_different_kinds_of_device(rank):
    with own_folder() as folder:
        save_shards(folder)
        device = "cpu" if rank.index else rank.device
        assert_all_raise(rank, folder, ValueError, "some ranks load to the CPU", device)


def test_shards_that_contradict_each_other_or_their_index(rank):
    with own_folder() as folder:
        for seed, name in enumerate("ab"):
            safetensors.torch.save_file(layers(1, seed), folder / f"{name}.safetensors")
        assert_all_raise(rank, folder, ValueError, "both a.safetensors and b.safetensors have")

        weight_map = {"layer.0": "b.safetensors", "other": "a.safetensors"}
        (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}))
        assert_all_raise(rank, folder, ValueError, "a.safetensors lacks the tensor 'other'")

        other = {"other": torch.ones(1)}
        safetensors.torch.save_file(layers(1) | other, folder / "a.safetensors")
        assert_same(mycoll.load_file(folder, rank.device), layers(1, 1) | other, rank.device)


@pytest.mark.parametrize(
    "name", ["../secret", "sub/../../secret", "{outside}", "link", "up/secret"]
)
def test_an_index_cannot_name_files_outside_its_folder(tmp_path, name):
    folder, outside = tmp_path / "model", tmp_path / "secret"
    folder.mkdir()
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    (folder / INDEX).write_text(json.dumps({"weight_map": {"a": name.format(outside=outside)}}))
    with pytest.raises(ValueError, match="outside its folder"):
        checkpoint.find_checkpoint(folder)


def test_an_index_in_hugging_faces_cache_may_name_its_links_to_blobs(tmp_path):
    folder = tmp_path / "hub/models--a--b/snapshots/main"
    folder.mkdir(parents=True)
    (folder / INDEX).write_text(json.dumps({"weight_map": {"a": "./shard"}}))
    (folder / "shard").symlink_to("../../blobs/123")
    assert checkpoint.find_checkpoint(folder).shards == {"shard": folder / "shard"}
    (folder / "shard").unlink()
    (folder / "shard").symlink_to(tmp_path / "secret")
    with pytest.raises(ValueError, match="outside its folder"):
        checkpoint.find_checkpoint(folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_is_read_as_editors_save_it(tmp_path, encoding):
    text = '{\r\n"weight_map": {"gewicht": "grö\N{LATIN SMALL LETTER SHARP S}e"}\r\n}\r\n'
    (tmp_path / INDEX).write_bytes(text.encode(encoding))
    assert checkpoint.find_checkpoint(tmp_path).weight_map == {"gewicht": "größe"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "is not valid JSON"),
        pytest.param("[" * 100_000, "is not valid JSON", id="nested"),
        ("[]", 'has no "weight_map"'),
        ('{"weight_map": {}}', 'has no "weight_map"'),
        ('{"weight_map": {"a": ["b"]}}', 'has no "weight_map"'),
    ],
)
def test_a_malformed_index(tmp_path, text, words):
    (tmp_path / INDEX).write_text(text)
    with pytest.raises(ValueError, match=f"{INDEX} {words}"):
        checkpoint.find_checkpoint(tmp_path)


def test_an_oversized_or_ambiguous_index(tmp_path):
    with (tmp_path / INDEX).open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(ValueError, match="too large for an index"):
        checkpoint.find_checkpoint(tmp_path)
    (tmp_path / "other.safetensors.index.json").touch()
    with pytest.raises(ValueError, match="several indices; name one of model"):
        checkpoint.find_checkpoint(tmp_path)
