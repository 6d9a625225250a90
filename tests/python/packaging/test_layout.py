"""Which folder may depend on which, and that the build and the linters see every file."""

import re
import shutil

import pytest

from mycoll._torch import adapter_build, loader
from programs import ROOT
from tools import tidy

CSRC = ROOT / "csrc"

# Besides its own, and base/ with base/layout/. A name covers that folder only, not its subfolders.
MAY_INCLUDE = {
    "base": "",
    "base/layout": "",
    "os": "",
    "topo": "",
    "topo/probe": "topo",
    "sched": "topo sched/algorithms sched/cost sched/search",
    "sched/algorithms": "sched",
    "sched/cost": "topo sched sched/algorithms",
    "sched/search": "topo",
    "kernels": "",
    "kernels/codec": "kernels",
    "kernels/cpu": "kernels kernels/codec",
    "kernels/cuda": "kernels kernels/codec",
    "kernels/cuda/interpreter": "kernels kernels/cuda",
    "kernels/cuda/specialised": "kernels kernels/cuda",
    "net": "os topo",
    "net/control": "os topo net",
    "net/local": "os net",
    "net/remote": "os net net/control",
    "net/remote/tcp": "os net net/remote",
    "net/remote/ib": "os net net/control net/remote",
    "net/bootstrap": "os net net/control net/local",
    "watch": "os net watch/gossip",
    "watch/gossip": "os net net/control net/local watch",
    "engine": "os topo topo/probe sched sched/algorithms sched/cost net net/bootstrap net/local"
    " watch engine/membership engine/progress engine/cpu engine/cuda engine/cuda/proxy",
    "engine/membership": "net net/bootstrap watch engine/progress",
    "engine/progress": "os",
    "engine/cpu": "os sched kernels/cpu net net/local net/remote watch engine engine/progress",
    "engine/cuda": "os topo kernels/cuda net net/local watch engine"
    " engine/progress engine/cuda/device engine/cuda/fused engine/cuda/stream engine/cuda/proxy",
    "engine/cuda/device": "os kernels/cuda net/local engine/cuda",
    "engine/cuda/fused": "engine engine/cuda engine/cuda/device engine/cuda/zero_copy",
    "engine/cuda/stream": "engine engine/cuda engine/cuda/device",
    "engine/cuda/zero_copy": "net/local engine engine/cuda",
    "engine/cuda/proxy": "os net net/remote watch engine/progress engine/cuda",
    "nccl": "os kernels net/bootstrap engine engine/cuda engine/cuda/zero_copy",
    "backend": "net net/bootstrap engine backend/work",
    "backend/membership": "net/bootstrap backend backend/work",
    "backend/work": "os engine backend",
    "backend/bindings": "os topo topo/probe kernels/cpu net net/control engine backend",
}
# The only folders, with their subfolders, that may include another project's headers.
LIBRARY_USERS = {
    r"torch/|ATen/|c10/|pybind11/|Python\.h": ("backend",),
    r"cuda": ("os", "kernels"),
    r"infiniband/": ("net/remote/ib",),
}
MOST_FILES_IN_A_FOLDER = 24


def files_below(folder, *suffixes):
    return sorted(file for file in folder.rglob("*") if file.suffix in suffixes)


def native_sources():
    return files_below(CSRC, ".h", ".cc", ".cuh", ".cu")


def folder_of(file):
    return file.parent.relative_to(CSRC).as_posix()


def forbidden_includes(folder, text):
    allowed = {folder, *MAY_INCLUDE[folder].split(), "base"}
    if folder != "base":
        allowed.add("base/layout")
    ours = re.findall(r'#include "(.+)"', text)
    forbidden = [path for path in ours if path.rpartition("/")[0] not in allowed]
    for library, users in LIBRARY_USERS.items():
        if not folder.startswith(users):
            forbidden += re.findall(rf"#include <((?:{library}).*)>", text)
    return forbidden


def test_folders_include_only_what_they_may():
    found = {
        file: forbidden_includes(folder_of(file), file.read_text()) for file in native_sources()
    }
    assert {file: includes for file, includes in found.items() if includes} == {}
    assert {folder_of(file) for file in found} == set(MAY_INCLUDE)


@pytest.mark.parametrize(
    ("folder", "include"),
    [
        ("net/control", '"watch/report.h"'),
        ("sched", '"../net/link.h"'),
        ("base", '"base/layout/step.h"'),
        ("engine", "<ATen/Tensor.h>"),
        ("backend/work", "<cuda_runtime.h>"),
    ],
)
def test_a_forbidden_include_is_found(folder, include):
    assert forbidden_includes(folder, f"#include {include}\n") == [include[1:-1]]


def test_a_folder_can_be_read_at_a_glance():
    folders = [folder_of(file) for file in native_sources()]
    assert {name for name in folders if folders.count(name) > MOST_FILES_IN_A_FOLDER} == set()


def test_only_the_command_line_imports_the_command_line():
    package = ROOT / "python/mycoll"
    importers = {
        file.relative_to(package).parts[0]
        for file in files_below(package, ".py")
        if "mycoll._cli" in file.read_text()
    }
    assert importers == {"_cli"}


@pytest.mark.parametrize(("folder", "project"), [(CSRC, ROOT), (ROOT / "tests/cpp",) * 2])
def test_cmake_lists_every_source(folder, project):
    listed = re.findall(r"[\w/]+\.c[cu]\b", (project / "CMakeLists.txt").read_text())
    unlisted = set(files_below(folder, ".cc", ".cu")) - {project / name for name in listed}
    built_by_python = {
        *files_below(CSRC / "backend", ".cc"),
        *files_below(folder / "support", ".cc"),
    }
    assert unlisted - built_by_python == set()


def test_clang_tidy_reads_every_source():
    folders = CSRC, ROOT / "tests", ROOT / "benchmarks"
    sources = [file for folder in folders for file in files_below(folder, ".cc", ".cu")]
    assert sorted(tidy.all_sources()) == sorted(sources)


def test_the_package_has_all_that_the_adapter_is_built_from():
    needed = files_below(CSRC, ".h") + files_below(CSRC / "backend", ".cc")
    assert [file for file in needed if not (loader.NATIVE / file.relative_to(ROOT)).exists()] == []


def test_the_adapters_name_depends_on_files_at_any_depth(tmp_path):
    shutil.copytree(loader.NATIVE / "csrc", tmp_path / "csrc")
    names = [adapter_build.file_name(tmp_path)]
    for path in "backend/backend.cc", "backend/bindings/module.cc", "net/remote/ib/verbs_api.h":
        file = tmp_path / "csrc" / path
        file.write_text(file.read_text() + ";")
        names.append(adapter_build.file_name(tmp_path))
    assert len(set(names)) == len(names)
