"""The public function that loads a checkpoint on every rank."""

from contextlib import ExitStack
from os import PathLike

import torch
import torch.distributed as dist

from mycoll._torch import loader
from mycoll._torch.backends import checked_group
from mycoll._weights.gathering import Gathering
from mycoll._weights.peers import Peers
from mycoll._weights.survey import survey


def load_file(
    path: str | PathLike[str],
    device: torch.device | str | int,
    group: dist.ProcessGroup | None = None,
) -> dict[str, torch.Tensor]:
    """Returns what `safetensors.torch.load_file` does, on every rank, with one read of the files.

    This is a collective of `group`, or of the default group. `path` is a `.safetensors` file, a
    Hugging Face index, or a folder of shards. Each rank reads a share, and gets the rest from the
    others. It is enough that one rank sees each file.

    All ranks raise the same error, and the group stays usable: FileNotFoundError if no rank sees a
    file, ValueError if one is malformed or differs between ranks, and OSError if a read fails.
    """
    peers = Peers(checked_group(group))
    with ExitStack() as stack:
        devices = peers.each(lambda: _select(device, stack))
        if len({one.type for one in devices}) > 1:
            raise ValueError("mycoll: some ranks load to the CPU, and others to a GPU")
        device = devices[peers.rank]
        found = survey(path, peers, stack)
        if device.type == "cpu" and (peers.size == 1 or found.is_cached_everywhere):
            loader.load().log_info(f"rank {peers.rank} maps the checkpoint, as sharing cannot gain")
            shards = (part.own for part in found.parts if part.own)
            return {name: tensor for one in shards for name, tensor in one.map_tensors().items()}
        # A network is slower than the page cache, but the GPUs of one host still share the copying.
        is_shared = peers.size > 1 and not (found.is_cached_everywhere and found.spans_hosts)
        return Gathering(found.parts, device, peers, is_shared).run()


def _select(wish: torch.device | str | int, stack: ExitStack) -> torch.device:
    """Returns the device, and makes a GPU the current one until `stack` is closed."""
    device = torch.device(wish)
    if device.type == "cpu":
        return device
    if device.type != "cuda":
        raise ValueError(f"tensors can be loaded to the CPU or a CUDA GPU, not to {device}")
    if (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"there is no GPU {device}")
    stack.enter_context(torch.cuda.device(device))
    return torch.device("cuda", torch.cuda.current_device())
