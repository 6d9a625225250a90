"""Registers the backend name "mycoll" with torch.distributed, and under `mycoll run` takes "gloo".

This module runs inside every `import torch`, so it loads no native code and must never raise.
"""

import atexit
import os
import sys
import warnings
from typing import Any


def register() -> None:
    try:
        import torch.distributed as dist

        if dist.is_available() and "mycoll" not in dist.Backend.backend_list:
            dist.Backend.register_backend(
                "mycoll", _create_backend, extended_api=True, devices=["cpu", "cuda"]
            )
            # atexit runs handlers in reverse order, so registering at import lets the program's own
            # handlers still use their groups.
            atexit.register(_at_exit)
            if "_MYCOLL_RUN" in os.environ:  # Set by `mycoll run`.
                from mycoll._torch import takeover

                takeover.install()
    except Exception as error:
        warnings.warn(f"mycoll could not register with torch: {error!r}", stacklevel=1)


def _at_exit() -> None:
    if adapter := sys.modules.get("mycoll._torch.loader"):
        adapter.leave_all_groups()


def _create_backend(group: object, options: object) -> Any:
    from mycoll._torch import joining

    return joining.create_backend(group, options)
