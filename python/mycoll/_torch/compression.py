"""The public function that chooses how a group compresses what it sends."""

import torch.distributed as dist

from mycoll._torch import loader
from mycoll._torch.backends import communicator_of


def set_compression(mode: str, group: dist.ProcessGroup | None = None) -> None:
    """Sets the compression of this rank's later calls in `group`, or in the default group.

    The modes are those of MYCOLL_COMPRESSION, which every new group starts from. "auto", "off" and
    "lossless" give the same bits. "narrow", "int8" and "int4" are lossy: they round large sums of
    floats as those cross the network.

    This is not a collective, but all ranks must switch to or from a lossy mode between the same
    two calls. A CUDA graph keeps the mode that it was captured with.

    Raises ValueError for an unknown mode, and for a lossy one if the group's sums are reproducible.
    """
    if not isinstance(mode, str):
        raise TypeError(f'mycoll: the compression mode must be a name such as "off", not {mode!r}')
    loader.load().set_compression(communicator_of(group), mode)
