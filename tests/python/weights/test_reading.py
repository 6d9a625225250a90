"""How `mycoll.load_file` reads, and what it tells the user about that."""

import os
import pty
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress

import pytest
import safetensors.torch

from checkpoints import evict, layers, save_shards, skip_if_in_memory
from mycoll._weights import paging
from programs import PRELUDE, ROOT, assert_all_succeed, output_of, run, run_ranks

LOAD = f"""
sys.path.append({str(ROOT / "tests/python/support")!r})
import mycoll, checkpoints
join()
def load(path, share):
    with checkpoints.cached(share):
        loaded = mycoll.load_file(path, device)
    checkpoints.assert_same(loaded, checkpoints.layers(100), torch.empty(0, device=device).device)
"""


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "model.safetensors"
    safetensors.torch.save_file(layers(100), path)
    return path


def log_of(model, device, body, env=None, prefixes=None):
    env = {"MYCOLL_DEBUG": "info"} | (env or {})
    results = run_ranks(LOAD + body, model.parent, device, env=env, prefixes=prefixes)
    assert_all_succeed(results)
    return "".join(output for _, output in results)


def test_the_page_cache_is_seen_without_being_filled(model):
    skip_if_in_memory(model)
    with model.open("rb") as file:
        assert paging.cached_share(file.fileno()) == 1
        evict(model)
        assert {paging.cached_share(file.fileno()) for _ in range(100)} == {0}


def test_the_log_says_how_each_rank_got_its_cpu_tensors(model):
    log = log_of(model, "cpu", "load('.', 0); load('.', 1); load('absent' if rank else '.', 1)")
    assert "rank 1 loads its share by plain reads\n" in log
    assert "rank 1 maps the checkpoint" in log
    assert "rank 1 does not see the checkpoint" in log


@pytest.mark.cuda
def test_without_cufile_a_gpu_is_filled_through_pinned_buffers(model):
    body = """
from mycoll._weights import cufile
cufile.LIBRARY = "libabsent.so"
load(".", 0); load(".", 1); load(".", None)
def without_direct_reads(descriptor, command, flags=0):
    if flags & os.O_DIRECT:
        raise OSError(22, "Invalid argument")
    return 0
with checkpoints.mock.patch("fcntl.fcntl", without_direct_reads):
    load(".", 0)
"""
    log = log_of(model, "cuda", body, {"CUFILE_ALLOW_COMPAT_MODE": "true"})
    assert "by direct reads through pinned buffers (cuFile: libabsent.so: cannot open" in log
    assert "by plain reads through pinned buffers, since the file is in the page cache" in log
    assert "direct reads: the file may be cached)" in log
    assert "direct reads: Invalid argument)" in log


@pytest.mark.cuda
@pytest.mark.parametrize("setting", ["CUFILE_ALLOW_COMPAT_MODE", "CUFILE_FORCE_COMPAT_MODE"])
def test_cufile_reads_into_the_gpu(model, setting):
    skip_if_in_memory(model)
    described = ROOT / "tools/with-udev-record", model.parent
    if (probe := run(*described, "true")).returncode != 0:
        pytest.skip(f"cannot make a mount namespace: {probe.stderr.strip()}")
    log = log_of(model, "cuda", "load('.', 0); load('.', 0)", {setting: "true"}, [described] * 2)
    assert log.count("loads its share by cuFile") == 4, log


@pytest.mark.cuda
def test_a_file_that_cufile_refuses_is_read_another_way(model):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        shutil.copy(model, folder)
        log = log_of(model, "cuda", f"load({folder!r}, 0)", {"CUFILE_ALLOW_COMPAT_MODE": "true"})
    assert log.count("through pinned buffers (cuFile: cuFileHandleRegister gave error") == 2, log


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_rank_0_draws_progress_and_only_on_a_terminal(tmp_path, is_terminal):
    save_shards(tmp_path)
    program = PRELUDE + "import mycoll; join(); mycoll.load_file('absent' if rank else '.', device)"
    ends = [pty.openpty() if is_terminal else os.pipe() for _ in range(2)]
    processes = []
    for rank, (_, theirs) in enumerate(ends):
        if is_terminal:
            output_of("stty", "rows", "24", "columns", "80", stdin=theirs)
        arguments = str(rank), "2", (tmp_path / "store").as_uri(), "cpu"
        command = sys.executable, "-c", program, *arguments
        processes.append(subprocess.Popen(command, stderr=theirs, cwd=tmp_path))
        os.close(theirs)
    outputs = [b"", b""]
    for rank, (ours, _) in enumerate(ends):
        with suppress(OSError):  # That is how a terminal ends.
            while more := os.read(ours, 4096):
                outputs[rank] += more
        os.close(ours)
    assert [process.wait() for process in processes] == [0, 0], outputs
    assert [b"Loading: 100%" in output for output in outputs] == [is_terminal, False]
