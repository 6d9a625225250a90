"""The wire version follows the sources by itself."""

import re
import shutil

import pytest

from mycoll._torch import loader
from programs import ROOT, output_of


def version_of(sources, scratch):
    script, output = ROOT / "build_support/wire_version.cmake", scratch / "wire_version.cc"
    output_of("cmake", f"-DSOURCES={sources}", f"-DOUTPUT={output}", "-P", script)
    return int(re.search(r"return (\d+);", output.read_text())[1])


@pytest.fixture
def sources(tmp_path):
    return shutil.copytree(ROOT / "csrc", tmp_path / "a checkout" / "csrc")


def test_the_engine_has_the_version_of_its_sources(sources, tmp_path):
    assert loader.load().wire_version() == version_of(sources, tmp_path)


def test_a_change_in_any_folder_or_kind_of_file_changes_it(sources, tmp_path):
    samples = {(file.parent, file.suffix): file for file in sources.rglob("*.*")}
    versions = [version_of(sources, tmp_path)]
    for file in samples.values():
        file.write_text(file.read_text() + ";")
        versions.append(version_of(sources, tmp_path))
    assert len(set(versions)) == len(versions) > 40


def test_windows_line_endings_and_editors_leftovers_do_not(sources, tmp_path):
    for file in sources.rglob("*.*"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    for name in "._step.h", "step.h~", "step.h.orig":
        (sources / "base/layout" / name).write_text("leftover")
    assert version_of(sources, tmp_path) == version_of(ROOT / "csrc", tmp_path)
