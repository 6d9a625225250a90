"""The library's exports, start-up and errors, none of which needs a GPU."""

import ctypes
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

import pytest

from _mycoll_command import LIBNCCL
from programs import MYCOLL_RUN, NVIDIA_PACKAGES, needs_libnccl, output_of, run_ranks
from waiting import wait_until

pytestmark = needs_libnccl

SUCCESS, INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR, IN_PROGRESS = 0, 4, 5, 6, 7
FLOAT = 7


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


class ShortConfig(ctypes.Structure):
    """Ends after its first option, as that of an older client may."""

    _fields_ = (("size", c_size_t), ("magic", c_uint), ("version", c_uint), ("blocking", c_int))


NON_BLOCKING = ShortConfig(20, 0xCAFEBEEF, 21400, 0)


class Nccl:
    def __init__(self):
        self.library = ctypes.CDLL(LIBNCCL)
        self.library.ncclGetLastError.restype = ctypes.c_char_p

    def __getattr__(self, name):
        return getattr(self.library, f"nccl{name}")

    def error(self):
        return self.GetLastError(None).decode()

    def ask(self, function, comm):
        answer = c_int()
        assert function(comm, byref(answer)) == SUCCESS, self.error()
        return answer.value

    def place(self, comm):
        return comm and (self.ask(self.CommUserRank, comm), self.ask(self.CommCount, comm))

    def new_id(self):
        made = UniqueId()
        assert self.GetUniqueId(byref(made)) == SUCCESS, self.error()
        return made

    def in_group(self, count, call):
        """Returns the communicators that `call(rank, address)` makes."""
        comms = [c_void_p() for _ in range(count)]
        self.GroupStart()
        assert [call(rank, byref(comms[rank])) for rank in range(count)] == [SUCCESS] * count
        assert self.GroupEnd() == SUCCESS, self.error()
        return comms

    def world(self, size):
        shared = self.new_id()
        return self.in_group(size, lambda rank, comm: self.CommInitRank(comm, size, shared, rank))

    def destroy(self, comms):
        assert [self.CommDestroy(comm) for comm in comms] == [SUCCESS] * len(comms)


@pytest.fixture
def nccl(monkeypatch):
    monkeypatch.setenv("MYCOLL_SOCKET_IFNAME", "lo")
    return Nccl()


def test_it_exports_nccls_functions_and_nothing_else():
    def exports(library):
        return set(output_of("nm", "-D", "--defined-only", "-j", library).split())

    theirs = NVIDIA_PACKAGES / "nccl/lib/libnccl.so.2"
    if not theirs.exists():
        pytest.skip("this torch brings no NCCL")
    wanted = {name for name in exports(theirs) if name.startswith(("nccl", "pnccl"))}
    assert wanted <= exports(LIBNCCL)
    assert len(exports(LIBNCCL)) == 97 + 96


def test_torch_imports_and_finds_it_before_its_own():
    program = """if True:
        import ctypes, torch
        for library in ctypes.CDLL(None), ctypes.CDLL("libnccl.so.2"):
            library.ncclGetErrorString.restype = ctypes.c_char_p
            print(library.ncclGetErrorString(3).decode())
    """
    assert output_of(*MYCOLL_RUN, sys.executable, "-c", program) == "internal error in mycoll\n" * 2


def test_one_thread_makes_splits_and_shrinks_several_ranks(nccl):
    world = nccl.world(4)
    assert [nccl.place(comm) for comm in world] == [(rank, 4) for rank in range(4)]
    colours = [3, -1, 3, 0]
    parts = nccl.in_group(4, lambda r, comm: nccl.CommSplit(world[r], colours[r], -r, comm, None))
    assert [nccl.place(comm) or None for comm in parts] == [(1, 2), None, (0, 2), (0, 1)]

    assert nccl.CommAbort(world.pop(0)) == nccl.CommRevoke(world[0], 0) == SUCCESS
    rest = nccl.in_group(
        3, lambda rank, comm: nccl.CommShrink(world[rank], byref(c_int(0)), 1, comm, None, 1)
    )
    assert [nccl.place(comm) for comm in rest] == [(rank, 3) for rank in range(3)]
    assert [nccl.ask(nccl.CommGetAsyncError, comm) for comm in rest] == [SUCCESS] * 3
    nccl.destroy(world + parts + rest)


def test_a_thread_for_each_rank(nccl):
    shared = nccl.new_id()

    def take_part(rank):
        comm = c_void_p()
        assert nccl.CommInitRankScalable(byref(comm), 3, rank, 1, byref(shared), None) == SUCCESS
        place = nccl.place(comm)
        assert nccl.CommSuspend(comm, 1) == nccl.CommResume(comm) == SUCCESS
        assert nccl.CommFinalize(comm) == nccl.CommDestroy(comm) == SUCCESS
        return place

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(take_part, range(3))) == [(0, 3), (1, 3), (2, 3)]


def test_a_non_blocking_start_is_polled_or_aborted(nccl):
    shared, comms = nccl.new_id(), [c_void_p() for _ in range(3)]

    def start(comm, unique_id, rank):
        return nccl.CommInitRankConfig(byref(comm), 2, unique_id, rank, byref(NON_BLOCKING))

    assert start(comms[0], shared, 0) == start(comms[2], nccl.new_id(), 1) == IN_PROGRESS
    time.sleep(0.1)
    assert nccl.ask(nccl.CommGetAsyncError, comms[0]) == IN_PROGRESS
    assert nccl.CommAbort(comms.pop()) == SUCCESS
    assert start(comms[1], shared, 1) == IN_PROGRESS
    wait_until(lambda: all(nccl.ask(nccl.CommGetAsyncError, comm) == SUCCESS for comm in comms))
    nccl.destroy(comms)


def test_aborting_a_parent_ends_a_shrink_that_waits(nccl):
    world, rest = nccl.world(3), c_void_p()
    with ThreadPoolExecutor(1) as thread:
        shrinking = thread.submit(
            nccl.CommShrink, world[0], byref(c_int(2)), 1, byref(rest), None, 0
        )
        wait_until(lambda: rest.value)
        assert nccl.CommAbort(world.pop(0)) == SUCCESS
        assert (shrinking.result(), rest.value) == (REMOTE_ERROR, None)
    nccl.destroy(world)


def test_a_timeout_names_the_absent_rank(nccl, monkeypatch):
    monkeypatch.setenv("MYCOLL_NCCL_TIMEOUT", "1")
    assert nccl.CommInitRank(byref(c_void_p()), 2, nccl.new_id(), 0) == REMOTE_ERROR
    assert "rank 1 did not join the group within 1 s" in nccl.error()


def test_bad_calls_get_nccls_codes_and_a_reason(nccl):
    [comm], made, data, one = nccl.world(1), c_void_p(), c_void_p(16), c_size_t(1)
    blank, key = ShortConfig(), ShortConfig(32, 0xCAFEBEEF, 23200, 1)
    for call, code, reason in [
        (lambda: nccl.CommInitRank(byref(made), 1, UniqueId(), 0), 4, "not made by mycoll"),
        (lambda: nccl.CommInitRank(byref(made), 2, nccl.new_id(), 2), 4, "no rank 2"),
        (lambda: nccl.CommSplit(comm, 0, 0, byref(made), byref(blank)), 4, "INITIALIZER"),
        (lambda: nccl.CommCount(None, byref(c_int())), 4, "null"),
        (lambda: nccl.AllReduce(data, data, one, 12, 0, comm, None), 4, "no data type 12"),
        (lambda: nccl.AllReduce(data, data, one, FLOAT, 5, comm, None), 4, "no operator 5"),
        (lambda: nccl.AllReduce(None, data, one, FLOAT, 0, comm, None), 4, "null pointer"),
        (lambda: nccl.Bcast(data, c_size_t(-1), FLOAT, 0, comm, None), 4, "too large"),
        (lambda: nccl.Bcast(data, one, FLOAT, 1, comm, None), 4, "root 1 is not a rank"),
        (nccl.GroupEnd, 5, "no group"),
        (lambda: nccl.CommGrow(comm), 5, "ncclCommGrow is not supported"),
        (lambda: nccl.SetEncryption(byref(key)), 5, "encryption is not supported"),
    ]:
        assert (call(), made.value) == (code, None), reason
        assert reason in nccl.error()

    nccl.GroupStart()
    nccl.GroupStart()
    assert nccl.Send(data, one, FLOAT, 3, comm, None) == INVALID_ARGUMENT
    assert (nccl.GroupEnd(), nccl.GroupEnd()) == (SUCCESS, INVALID_ARGUMENT)
    assert nccl.CommFinalize(comm) == SUCCESS
    assert nccl.Send(data, one, FLOAT, 0, comm, None) == INVALID_USAGE
    assert (nccl.CommDestroy(comm), nccl.CommDestroy(comm)) == (SUCCESS, INVALID_ARGUMENT)


JOIN_BY_A_FILE = f"""
    sys.path += {[str(Path(__file__).parent), *sys.path]!r}
    from test_libnccl import *
    nccl, comm, file = Nccl(), c_void_p(), Path("id")
    if rank == 0:
        Path("draft").write_bytes(nccl.new_id())
        Path("draft").rename(file)
    wait_until(file.exists)
    os.environ["MYCOLL_HOSTID"] = str(rank)
    def join():
        shared = UniqueId.from_buffer_copy(file.read_bytes())
        return nccl.CommInitRank(byref(comm), size, shared, rank)
"""
LOOPBACK = {"MYCOLL_SOCKET_IFNAME": "lo"}


def test_a_rank_that_dies_is_named_and_the_others_go_on(tmp_path):
    body = """
    assert join() == SUCCESS
    assert nccl.CommSuspend(comm, 1) == SUCCESS  # Also a barrier.
    if rank == 0:
        time.sleep(0.5)
        os._exit(9)
    assert nccl.CommSplit(comm, 0, 0, byref(c_void_p()), None) == REMOTE_ERROR
    assert nccl.ask(nccl.CommGetAsyncError, comm) == REMOTE_ERROR
    assert "rank 0 exited" in nccl.error()
    assert nccl.CommShrink(comm, byref(c_int(0)), 1, byref(rest := c_void_p()), None, 1) == SUCCESS
    assert nccl.place(rest) == (rank - 1, 2)
    """
    env = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "absent0"}
    results = run_ranks(JOIN_BY_A_FILE + body, tmp_path, size=3, env=env, prefixes=[MYCOLL_RUN] * 3)
    assert [status for status, _ in results] == [9, 0, 0], results
    assert [output.count("took over") for _, output in results] == [1, 0, 0]
    assert "mycoll: the group has failed: rank 0 exited" in results[1][1]


def test_a_rank_that_cannot_join_tells_the_others_why(tmp_path):
    body = """
    if rank == 1:
        os.environ["MYCOLL_ALGO"] = "fastest"
    print(join(), nccl.error())
    """
    (_, first), (_, second) = run_ranks(JOIN_BY_A_FILE + body, tmp_path, env=LOOPBACK)
    assert re.match(r"6 mycoll: rank 1: .*MYCOLL_ALGO", first), first
    assert re.match(r"4 mycoll: .*MYCOLL_ALGO", second), second
