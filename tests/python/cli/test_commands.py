"""The example and the `mycoll` command, as a user runs them."""

import argparse
import re
import sys

import pytest
import torch
import torch.distributed as dist

from mycoll._cli.arguments import parse_size
from mycoll._cli.bench.cases import BUS_FACTORS, make_case
from mycoll._cli.main import main
from programs import ROOT, output_of

TORCHRUN = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")


def rows_of(table):
    lines = [line for line in table.splitlines() if re.fullmatch(r"[\d\s.x]+", line)]
    return [[float(cell.rstrip("x")) for cell in line.split()] for line in lines]


@pytest.mark.parametrize("example", ["train_ddp.py", "train_fsdp.py"])
def test_the_example_learns(device, example):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    output = output_of(*TORCHRUN, ROOT / "examples" / example, "--steps=30", env=hidden)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert f"2 ranks on {device}" in output
    assert losses[-1] < 0.65 * losses[0]


def test_bench_prints_consistent_figures_beside_gloo():
    arguments = [
        "bench",
        "AllReduce",
        "-n3",
        "--hosts=2",
        "--device=cpu",
        "-b",
        "256KiB",
        "-e",
        "1m",
    ]
    table = output_of(sys.executable, "-m", "mycoll", *arguments)
    assert re.search(r"all_reduce +mycoll +Gloo", table)
    rows = rows_of(table)
    assert [row[:2] for row in rows] == [[2**18, 2**16], [2**20, 2**18]]
    for size, _, *ours, speedup in rows:
        for time, algorithm, bus, wrong in ours[:4], ours[4:]:
            assert algorithm == pytest.approx(size / time / 1000, abs=0.01)
            assert bus == pytest.approx(algorithm * 4 / 3, abs=0.02)
            assert wrong == 0
        assert speedup == pytest.approx(ours[4] / ours[0], abs=0.01, rel=0.01)


def test_bench_runs_every_collective_under_torchrun(device):
    arguments = ["bench", *BUS_FACTORS, f"--device={device}", "-e", "1K", "--no-peer"]
    table = output_of(*TORCHRUN, "-m", "mycoll", *arguments)
    assert [row[-1] for row in rows_of(table)] == [0] * len(BUS_FACTORS)


@pytest.mark.device("cpu")
@pytest.mark.ranks(3, 3)
@pytest.mark.parametrize("collective", BUS_FACTORS)
def test_bench_notices_a_collective_that_did_nothing(rank, collective):
    case = make_case(collective, 4096, torch.float32, rank.device, dist.group.WORLD)
    wrong = torch.tensor(case.count_wrong())
    dist.all_reduce(wrong)
    case.call()
    assert (wrong.item() > 0, case.count_wrong()) == (True, 0)


def test_sizes():
    spellings = {"17": 17, "4k": 4096, " 4 KiB ": 4096, "1.5M": 3 << 19, "2GB": 2 << 30, "9B": 9}
    assert {text: parse_size(text) for text in spellings} == spellings
    for text in "", "0", "-1", "4x", "K":
        with pytest.raises(argparse.ArgumentTypeError, match="is not a size"):
            parse_size(text)


def test_bench_refuses_an_empty_range(capsys):
    assert main(["bench", "-b", "2M", "-e", "1M"]) == 1
    assert "--min-size is larger than --max-size" in capsys.readouterr().err
