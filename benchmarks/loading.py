"""Compares `mycoll.load_file` with `safetensors.torch.load_file` on every rank.

    tools/with-slow-disk 200 . python benchmarks/loading.py cpu

Each rank has a copy of the checkpoint in --folder, so that it has a page cache of its own as on a
host of its own, while one disk serves them all. A time includes copying the tensors into a model's
parameters, since safetensors reads a CPU tensor only when it is used.
"""

import argparse
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
import torch.distributed as dist

import mycoll
from mycoll._cli import launch
from mycoll._cli.bench.command import say
from mycoll._cli.terminal import table

MIB = 1 << 20
LAYER = (6144, 2048), (2048, 2048), (8192, 2048), (2048, 2048), (2048,), (2048,)  # 72 MiB.

Tensors = dict[str, torch.Tensor]
Load = Callable[[Path, str], Tensors]


@dataclass(frozen=True)
class Figures:
    seconds: float  # Of the slowest rank.
    read_bytes: float  # From the disk, by all ranks.
    extra_bytes: float  # The most memory that a rank took beyond the result, on its host and GPU.


def write_checkpoint(path: Path, layers: int) -> None:
    torch.set_num_threads(1)  # A pool of threads would not survive the ranks' fork.
    layer = [torch.randn(shape).bfloat16() for shape in LAYER]
    tensors = {f"{n}.{m}": one.roll(n) for n in range(layers) for m, one in enumerate(layer)}
    safetensors.torch.save_file(tensors, path)


def set_cached(path: Path, is_cached: bool) -> None:
    with path.open("rb") as file:
        if is_cached:
            while file.read(16 * MIB):
                pass
        else:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def figure_in(file: str, name: str) -> int:
    match = re.search(rf"^{name}:\s*(\d+)", Path("/proc/self", file).read_text(), re.MULTILINE)
    assert match is not None
    return int(match[1])


def measure(load: Load, path: Path, model: Tensors, is_cached: bool) -> Figures:
    device = next(iter(model.values())).device
    is_on_gpu = device.type == "cuda"
    set_cached(path, is_cached)
    if is_on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
    held = 1024 * figure_in("status", "VmRSS") + torch.cuda.memory_allocated()
    read = figure_in("io", "read_bytes")
    dist.barrier()

    start = time.perf_counter()
    tensors = load(path, str(device))
    for name, tensor in tensors.items():
        model[name].copy_(tensor)
    if is_on_gpu:
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start

    peak = 1024 * figure_in("status", "VmHWM") + torch.cuda.max_memory_allocated()
    extra = peak - held - sum(tensor.nbytes for tensor in tensors.values())
    most = torch.tensor([seconds, extra], dtype=torch.float64)
    total = torch.tensor(figure_in("io", "read_bytes") - read)
    dist.all_reduce(most, dist.ReduceOp.MAX)
    dist.all_reduce(total)
    return Figures(float(most[0]), float(total), float(most[1]))


def compare(folder: Path, repeats: int, device: torch.device) -> int:
    path = folder / f"{dist.get_rank()}.safetensors"
    expected = safetensors.torch.load_file(path)
    model = {name: torch.zeros_like(tensor, device=device) for name, tensor in expected.items()}
    del expected
    if device.type == "cuda":
        dist.all_reduce(torch.zeros(1, device=device))  # A group's first CUDA call sets it up.
    loads: tuple[Load, Load] = safetensors.torch.load_file, mycoll.load_file

    rows = [("Cache", "safetensors", "mycoll", "Speedup", "Read / size", "Extra memory")]
    for is_cached in False, True:
        count = 5 * repeats if is_cached else repeats
        runs = [[measure(load, path, model, is_cached) for load in loads] for _ in range(count)]
        theirs, ours = (statistics.median(run[n].seconds for run in runs) for n in range(2))
        reads = (max(run[n].read_bytes for run in runs) / path.stat().st_size for n in range(2))
        rows.append(
            (
                "warm" if is_cached else "cold",
                f"{theirs:.3f} s",
                f"{ours:.3f} s",
                f"{theirs / ours:.2f}x",
                "{:.3f} and {:.3f}".format(*reads),
                f"{max(run[1].extra_bytes for run in runs) / MIB:.0f} MiB",
            )
        )
    say("\n".join([*table(rows), ""]))
    expected = safetensors.torch.load_file(path)
    return 0 if all(model[name].cpu().equal(one) for name, one in expected.items()) else 1


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("device", choices=["cpu", "gpu"])
    parser.add_argument("--ranks", type=int, nargs="+", default=[4, 1])
    parser.add_argument("--layers", type=int, default=14, help="of 72 MiB each")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path(), help="on the disk to read from")
    options = parser.parse_args()

    status = 0
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        first = Path(name, "0.safetensors")
        write_checkpoint(first, options.layers)
        for rank in range(1, max(options.ranks)):
            shutil.copy(first, first.with_stem(str(rank)))
        for ranks in options.ranks:
            print(f"{first.stat().st_size / MIB:.0f} MiB on each of {ranks} ranks", flush=True)
            status |= launch.Job(
                lambda device: compare(first.parent, options.repeats, device),
                ranks,
                "cuda" if options.device == "gpu" else "cpu",
                start_method="fork",
            ).run()
    return status


if __name__ == "__main__":
    sys.exit(main())
