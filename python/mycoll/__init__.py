"""Collective communication for PyTorch: `torch.distributed.init_process_group("mycoll")`.

`import torch` registers the backend through an entry point. Import this package only to call its
own functions, which `__all__` lists, or to register the backend where
TORCH_DEVICE_BACKEND_AUTOLOAD=0 turns entry points off.
"""

import importlib
from typing import TYPE_CHECKING

from mycoll import _registration

if TYPE_CHECKING:
    from mycoll._torch.allocation import allocator
    from mycoll._torch.compression import set_compression
    from mycoll._torch.joining import make_group
    from mycoll._torch.observing import Call, Stats, history, missing_ranks, reset_stats, stats
    from mycoll._weights.loading import load_file

__all__ = [
    "Call",
    "Stats",
    "allocator",
    "history",
    "load_file",
    "make_group",
    "missing_ranks",
    "reset_stats",
    "set_compression",
    "stats",
]

_registration.register()


def __getattr__(name: str) -> object:
    """Imports the public names on first use, since every `import torch` runs this module."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = {
        "allocator": "_torch.allocation",
        "load_file": "_weights.loading",
        "make_group": "_torch.joining",
        "set_compression": "_torch.compression",
    }
    return getattr(importlib.import_module(f"mycoll.{modules.get(name, '_torch.observing')}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
