"""A test that takes `rank` runs on every rank of a world, for each device and world size.

A world is a set of rank processes with a default group, reused between tests (support/world.py).
`@pytest.mark.ranks(least, most)` limits the sizes, `@pytest.mark.device(...)` the device, and
`@pytest.mark.one_host` leaves out the worlds that act as several hosts.
"""

import os
from pathlib import Path

import pytest
import torch

from mycoll._torch import loader
from world import World


def pytest_addoption(parser):
    parser.addoption(
        "--ranks",
        default="1,2,3,4,8,abab",
        help="the worlds to test: a size, or a letter for each rank that names its host",
    )
    parser.addoption(
        "--require-hosts",
        action="store_true",
        help="fail, rather than skip, if namespaces or Soft-RoCE cannot be had",
    )


def pytest_configure(config):
    paths = str(Path(__file__).parent / "support/startup"), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    config.addinivalue_line("markers", "ranks(least, most): the world sizes that a test needs")
    config.addinivalue_line("markers", "device(type): the only device that a test is for")
    config.addinivalue_line("markers", "one_host: a test for worlds on one host")
    config.addinivalue_line(
        "markers", "xdist_group(name): tests for one worker, if there are several"
    )


@pytest.fixture
def unavailable(request):
    """The function to call if a test's setup is missing: skips, or fails with --require-hosts."""
    return pytest.fail if request.config.getoption("require_hosts") else pytest.skip


def devices_of(definition):
    only = definition.get_closest_marker("device")
    return only.args if only else ("cpu", "cuda")


def marks_for(device):
    return [pytest.mark.cuda] if device == "cuda" else []


def placements_for(metafunc):
    limits = metafunc.definition.get_closest_marker("ranks")
    least, most = (*limits.args, 1000)[:2] if limits else (1, 1000)
    needs_one_host = metafunc.definition.get_closest_marker("one_host")
    for name in metafunc.config.getoption("ranks").split(","):
        hosts = "a" * int(name) if name.isdecimal() else name
        if least <= len(hosts) <= most and not (needs_one_host and len(set(hosts)) > 1):
            yield name, hosts


def pytest_generate_tests(metafunc):
    if "rank" in metafunc.fixturenames:
        worlds = [
            pytest.param(
                (device, hosts),
                id=f"{device}-{name}",
                marks=[*marks_for(device), pytest.mark.xdist_group(f"{device}-{name}")],
            )
            for device in devices_of(metafunc.definition)
            for name, hosts in placements_for(metafunc)
        ]
        metafunc.parametrize("rank", worlds, indirect=True)
    elif "device" in metafunc.fixturenames:
        names = devices_of(metafunc.definition)
        metafunc.parametrize(
            "device", [pytest.param(name, marks=marks_for(name)) for name in names]
        )


def pytest_collection_modifyitems(items):
    """Sorts the tests by world, since starting one is slow. Tests without a world run first."""

    def world_of(item):
        world = getattr(getattr(item, "callspec", None), "params", {}).get("rank")
        return world if isinstance(world, tuple) else ("", "")

    items.sort(key=world_of)


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput"):
        session.config.pluginmanager.register(LongBuildNotice(session.config))


class LongBuildNotice:
    """Names the tests that compile for minutes, during which pytest would seem to hang."""

    TESTS = "packaging/test_engine.py", "test_an_isolated_build", "test_a_wheel_built"

    def __init__(self, config):
        self.terminal = config.pluginmanager.get_plugin("terminalreporter")

    def pytest_runtest_logstart(self, nodeid):
        if self.terminal and any(name in nodeid for name in self.TESTS):
            self.terminal.write_line(
                f"compiling for {nodeid.partition('::')[2]}; this takes minutes"
            )


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        if not torch.cuda.is_available():
            pytest.skip("torch sees no GPU")
        if not loader.load().is_built_with_cuda():
            pytest.skip("mycoll was built without CUDA")


@pytest.fixture(scope="session")
def live_worlds():
    worlds = {}
    yield worlds
    retire(worlds)


def retire(worlds):
    while worlds:
        statuses = worlds.popitem()[1].stop()
        assert not any(statuses), f"ranks ended with statuses {statuses}"


@pytest.fixture
def rank(request, live_worlds):
    if request.param not in live_worlds:
        retire(live_worlds)
        live_worlds[request.param] = World(*request.param)
    return live_worlds[request.param]


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if "rank" not in pyfuncitem.funcargs:
        return None
    arguments = dict(pyfuncitem.callspec.params)
    del arguments["rank"]
    pyfuncitem.funcargs["rank"].run(pyfuncitem.obj, arguments)
    return True
