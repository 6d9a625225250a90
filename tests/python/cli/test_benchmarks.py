"""The benchmarks, on their smallest cases."""

import json
import os
import re
import sys

import pytest

from checkpoints import skip_if_in_memory
from mycoll._torch import loader
from programs import ROOT, output_of, run

COMPARE = sys.executable, ROOT / "benchmarks/compare.py"
SLOW_LINK_BENCHMARK = sys.executable, ROOT / "benchmarks/slow_link.py"
WITH_SLOW_LINK = ROOT / "tools/with-slow-link"


def test_the_comparison_writes_its_figures_a_report_and_a_plot(tmp_path):
    output_of(*COMPARE, "cpu", "--quick", "--ranks", "2", "--only", "all_reduce", "--out", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    first = results["figures"][0]
    assert (results["version"], results["failed_parts"]) == (1, [])
    assert (first["subject"], first["ranks"], first["size"]) == ("all_reduce", 2, 1024)
    speedups = [one["values"]["Gloo"] / one["values"]["mycoll"] for one in results["figures"][:2]]
    verdict = f"| 1 KiB to 8 KiB | Gloo | 25 | {min(speedups):.2f} to {max(speedups):.2f} |"
    assert verdict in (tmp_path / "report.md").read_text()
    bare = [one["size"] for one in results["figures"] if one["subject"] == "bare all_reduce"]
    assert bare == ([1024, 8192] if len(os.sched_getaffinity(0)) > 1 else [])
    assert (tmp_path / "all_reduce.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_peer_is_refused_before_anything_is_written(tmp_path):
    result = run(*COMPARE, "gpu", "--nccl", tmp_path / "absent.so", "--out", tmp_path / "out")
    assert result.returncode == 2
    assert "there is no file" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.fixture
def slow_link(unavailable):
    if run(WITH_SLOW_LINK, "1", "true").returncode != 0:
        unavailable("limiting a link needs root and the kernel's token bucket filter")


@pytest.mark.usefixtures("slow_link")
def test_the_compression_benchmark_writes_every_section(tmp_path):
    output_of(*SLOW_LINK_BENCHMARK, "cpu", "--quick", "--out", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["version"], results["failed_jobs"]) == (1, [])
    rows = results["rows"]
    assert {row["section"] for row in rows} == {"table", "overhead", "rates", "error", "loss"}
    step = {
        row["mode"]: row for row in rows if (row["case"], row["hosts"]) == ("DDP step", "2 x 1")
    }
    sent = [step[mode]["wire_bytes"] for mode in ("int4", "int8", "off")]
    assert sent[0] < sent[1] < sent[2] / 2
    speedup = step["Gloo"]["milliseconds"] / step["int8"]["milliseconds"]
    assert f"| {speedup:.2f}x | 3.2x" in (tmp_path / "report.md").read_text()
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("slow_link")
def test_the_compression_benchmark_goes_on_after_a_job_times_out(tmp_path):
    result = run(
        *SLOW_LINK_BENCHMARK, "cpu", "--only", "table", "--timeout", "0.2", "--out", tmp_path
    )
    failed = json.loads((tmp_path / "results.json").read_text())["failed_jobs"]
    assert result.returncode == 1
    assert failed == [
        f"table, on {hosts} ranks (timed out)" for hosts in ("2 x 1", "3 x 1", "2 x 2")
    ]


@pytest.mark.usefixtures("slow_link")
def test_the_slow_link_changes_only_its_own_namespace():
    change = WITH_SLOW_LINK, "--change", "2"
    assert run(WITH_SLOW_LINK, "1", *change).returncode == 0
    in_another = run(WITH_SLOW_LINK, "1", "unshare", "--net", *change)
    assert "works only within a command that with-slow-link started" in in_another.stderr


def test_the_proxy_benchmark_runs_without_a_gpu_or_a_nic(unavailable):
    if not loader.load().is_built_with_verbs():
        unavailable("mycoll was built without rdma-core's headers")
    output = output_of(sys.executable, ROOT / "benchmarks/links.py", "--only", "proxy")
    assert re.search(r"^1024 +[1-9]\d* GB/s +8 MiB$", output, re.M), output


def test_the_loading_benchmark_shows_that_storage_is_read_once(tmp_path):
    skip_if_in_memory(tmp_path)
    options = "--ranks=3", "--layers=1", "--repeats=1", "--folder", tmp_path
    output = output_of(sys.executable, ROOT / "benchmarks/loading.py", "cpu", *options)
    theirs, ours = re.search(r"^cold .* (\S+) and (\S+) ", output, re.M).groups()
    assert float(theirs) > 2.9
    assert 1 <= float(ours) <= 1.05
