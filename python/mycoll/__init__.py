"""Collective communication for PyTorch: `torch.distributed.init_process_group("mycoll")`.

torch finds the backend by itself. Importing this package is only needed for its own functions,
or where TORCH_DEVICE_BACKEND_AUTOLOAD=0 keeps torch from looking.
"""

from typing import TYPE_CHECKING

from mycoll import _registration

if TYPE_CHECKING:
    from mycoll._torch.allocation import allocator
    from mycoll._torch.observing import Call, Stats, history, missing_ranks, reset_stats, stats

__all__ = ["Call", "Stats", "allocator", "history", "missing_ranks", "reset_stats", "stats"]

_registration.register()


def __getattr__(name: str) -> object:
    """This module is imported by every `import torch`, so the rest is loaded on demand."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mycoll._torch import allocation, observing

    return getattr(allocation if name == "allocator" else observing, name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
