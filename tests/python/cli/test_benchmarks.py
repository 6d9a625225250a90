"""benchmarks/compare.py, on its smallest cases."""

import json
import os
import sys

from programs import ROOT, output_of, run

COMPARE = sys.executable, ROOT / "benchmarks/compare.py"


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
