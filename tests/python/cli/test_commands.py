"""The example and the `mycoll` command, as a user runs them."""

import argparse
import re
import signal
import sys
import textwrap
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from mycoll._cli.arguments import parse_size
from mycoll._cli.bench.cases import BUS_FACTORS, make_case
from mycoll._cli.bench.command import measure
from mycoll._cli.main import main
from programs import MYCOLL_RUN, ROOT, output_of, run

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
    assert re.search(r"ranks are linked by shm and (tcp|ib)\.", table)
    rows = rows_of(table)
    assert [row[:2] for row in rows] == [[2**18, 2**16], [2**20, 2**18]]
    for size, _, *ours, speedup in rows:
        for time, algorithm, bus, wrong in ours[:4], ours[4:]:
            assert algorithm == pytest.approx(size / time / 1000, abs=0.01)
            assert bus == pytest.approx(algorithm * 4 / 3, abs=0.02)
            assert wrong == 0
        assert speedup == pytest.approx(ours[4] / ours[0], abs=0.01, rel=0.01)


def test_bench_does_not_pass_mycoll_off_as_its_peer(device):
    bench = (sys.executable, "-m", "mycoll", "bench", f"--device={device}", "-e1K")
    table = output_of(*MYCOLL_RUN, *bench)
    assert re.search(r"No peer: .* mycoll in the place of (gloo|nccl)\.", table)
    assert re.search(r"all_reduce +mycoll *$", table, re.MULTILINE)


def test_bench_runs_every_collective_under_torchrun(device):
    arguments = ["bench", *BUS_FACTORS, f"--device={device}", "-e", "1K", "--no-peer"]
    table = output_of(*TORCHRUN, "-m", "mycoll", *arguments)
    assert [row[-1] for row in rows_of(table)] == [0] * len(BUS_FACTORS)
    assert "on wire" not in table


@pytest.mark.parametrize(("mode", "least", "most"), [("lossless", 1.1, 1.25), ("int4", 7, 8)])
def test_bench_shows_the_bytes_of_gaussian_values_on_the_wire(mode, least, most):
    arguments = ["bench", "--hosts=2", "--device=cpu", "-b1K", "-e1M", "-f1024", "--no-peer"]
    table = output_of(sys.executable, "-m", "mycoll", *arguments, env={"MYCOLL_COMPRESSION": mode})
    small, large = re.findall(r"^# +\d+ +(\w+) +(\d+) +(\d+) +[\d.]+x$", table, re.MULTILINE)
    assert small == ("plain", "2048", "2048")
    assert large[:2] == (mode, str(2 << 20))
    assert least <= int(large[1]) / int(large[2]) <= most


@pytest.mark.ranks(2, 2)
@pytest.mark.one_host
def test_bench_gives_every_timed_sum_across_hosts_the_same_gaussian_input(rank):
    inputs, all_reduce = [], dist.all_reduce

    def recording(tensor, *arguments, **options):
        is_capturing = tensor.is_cuda and torch.cuda.is_current_stream_capturing()
        if options.get("group") and not is_capturing:
            inputs.append(tensor.clone())
        return all_reduce(tensor, *arguments, **options)

    with rank.passing_group({"MYCOLL_HOSTID": str(rank.index)}) as group:
        with mock.patch.object(dist, "all_reduce", recording):
            measure("all_reduce", 8192, torch.float16, rank.device, [group])
        assert len(inputs) > 10
        assert all(torch.equal(one, inputs[0]) for one in inputs)
        dist.all_reduce(total := inputs[0].float(), group=group)
        assert total.var().item() == pytest.approx(2, rel=0.1)  # Equal inputs would give 4.


@pytest.mark.device("cpu")
@pytest.mark.ranks(3, 3)
@pytest.mark.parametrize("collective", BUS_FACTORS)
def test_bench_notices_a_collective_that_did_nothing(rank, collective):
    case = make_case(collective, 4096, torch.float32, rank.device, dist.group.WORLD)
    wrong = torch.tensor(case.count_wrong())
    dist.all_reduce(wrong)
    case.call()
    assert (wrong.item() > 0, case.count_wrong()) == (True, 0)


def test_an_interrupted_job_ends_its_ranks_before_it_deletes_their_store(tmp_path):
    program = """
        import os, pathlib, signal, time, torch.distributed as dist
        from mycoll._cli import launch

        def main(device):
            dist.barrier()
            if dist.get_rank() == 1:
                os.kill(os.getppid(), signal.SIGINT)
                time.sleep(0.5)
                print(len(list(pathlib.Path(os.environ["TMPDIR"]).glob("*/store"))), flush=True)
            time.sleep(300)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        launch.SECONDS_TO_EXIT = 4
        launch.Job(main, 2, "cpu", start_method="fork").run()
    """
    env = {"TMPDIR": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    result = run(sys.executable, "-c", textwrap.dedent(program), env=env, timeout=60)
    assert (result.returncode, result.stdout) == (-signal.SIGINT, "1\n"), result.stderr
    assert not list(tmp_path.glob("*/store"))


def test_sizes():
    spellings = {"17": 17, "4k": 4096, " 4 KiB ": 4096, "1.5M": 3 << 19, "2GB": 2 << 30, "9B": 9}
    assert {text: parse_size(text) for text in spellings} == spellings
    for text in "", "0", "-1", "4x", "K":
        with pytest.raises(argparse.ArgumentTypeError, match="is not a size"):
            parse_size(text)


def test_bench_refuses_an_empty_range(capsys):
    assert main(["bench", "-b", "2M", "-e", "1M"]) == 1
    assert "--min-size is larger than --max-size" in capsys.readouterr().err
