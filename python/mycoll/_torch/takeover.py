"""Under `mycoll run`, makes the groups that ask for Gloo run on mycoll, under Gloo's name.

This module is imported inside `import torch`, so it loads no native code.
"""

import functools
import inspect
import os
import sys
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

CUSTOM = dist.ProcessGroup.BackendType.CUSTOM

# Whether the group that is being made was asked for as Gloo's.
is_taking_over = ContextVar("is_taking_over", default=False)


def install() -> None:
    _wrap_group_creation()
    for method in "name", "_get_backend_name":
        _answer_gloo_from(method)


def replaces(backend: str) -> bool:
    """Returns whether mycoll serves the groups of this process that ask for "gloo" or "nccl"."""
    if backend == "gloo":
        return "_MYCOLL_RUN" in os.environ
    return "/mycoll/_native/libnccl.so" in Path("/proc/self/maps").read_text(errors="replace")


def _wrap_group_creation() -> None:
    """Wraps the function through which `init_process_group` and `new_group` make every group."""
    original: Any = c10d._new_process_group_helper
    signature = inspect.signature(original)

    @functools.wraps(original)
    def new_process_group(*arguments: Any, **options: Any) -> object:
        call = signature.bind(*arguments, **options)
        asked = call.arguments["backend"]
        config = c10d.BackendConfig(asked)
        names = config.get_device_backend_map()
        others = sorted(set(names.values()) - {"gloo", "mycoll"})
        # A group holds one backend of each type, and all third-party backends have the same type.
        rivals = [one for one in others if dist.Backend.backend_type_map.get(one, CUSTOM) == CUSTOM]
        takes_over = "gloo" in names.values() and not rivals
        if takes_over:
            call.arguments["backend"] = _with_mycoll_for_gloo(asked, names)
        outside = is_taking_over.set(takes_over)
        try:
            group, store = original(*call.args, **call.kwargs)
        finally:
            is_taking_over.reset(outside)
        if not isinstance(group, dist.ProcessGroup):  # This rank is not a member.
            return group, store
        if takes_over:
            _record_as_asked(group, asked, config)
        if (dist.group.WORLD or group).rank() == 0:
            if takes_over:
                _say_once('took over this job\'s "gloo" groups')
            elif "gloo" in names.values():
                _say_once(f'"{asked}" keeps Gloo: torch allows one third-party backend in a group')
            for name in others:
                if name != "nccl":
                    _say_once(f'"{name}" groups stay as they are: only NCCL and Gloo are replaced')
                elif not replaces("nccl"):  # Otherwise the library announces itself.
                    _say_once(
                        '"nccl" groups stay as they are: mycoll was built without CUDA, '
                        "or the launcher has dropped LD_PRELOAD"
                    )
        return group, store

    vars(c10d)["_new_process_group_helper"] = new_process_group


def _with_mycoll_for_gloo(asked: str, names: dict[str, Any]) -> str:
    if asked == "gloo":
        return "mycoll"
    pairs = (f"{device}:{'mycoll' if name == 'gloo' else name}" for device, name in names.items())
    return ",".join(pairs)


def _record_as_asked(group: dist.ProcessGroup, asked: str, config: object) -> None:
    """Makes `get_backend` and `get_backend_config` answer as they would with Gloo."""
    c10d._world.pg_map[group] = asked, c10d._world.pg_map[group][1]
    c10d._world.pg_backend_config[group] = str(config)
    if group.name() == "undefined":  # Older versions of torch, for a list of devices.
        group._set_default_backend(CUSTOM)


def _answer_gloo_from(method: str) -> None:
    """Makes a method that names a group's backend type say "gloo" for a group that asked for it.

    Only Python gets this answer. If the C++ type were Gloo's, DDP would cast the backend to Gloo's
    class.
    """
    original = getattr(dist.ProcessGroup, method)

    @functools.wraps(original)
    def backend_name(group: dist.ProcessGroup) -> object:
        name = original(group)
        pairs = c10d._world.pg_backend_config.get(group, "").split(",")
        return "gloo" if name == "custom" and all(one.endswith(":gloo") for one in pairs) else name

    setattr(dist.ProcessGroup, method, backend_name)


@functools.cache
def _say_once(text: str) -> None:
    print(f"mycoll: {text}", file=sys.stderr, flush=True)
