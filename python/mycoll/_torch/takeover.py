"""Under `mycoll run`, makes the groups that ask for Gloo run on mycoll, under Gloo's name.

This module is imported inside `import torch`, so it loads no native code.
"""

import functools
import inspect
import sys
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d


def install() -> None:
    """Wraps the function through which `init_process_group` and `new_group` make every group."""
    original: Any = c10d._new_process_group_helper
    signature = inspect.signature(original)

    @functools.wraps(original)
    def new_process_group(*arguments: Any, **options: Any) -> object:
        call = signature.bind(*arguments, **options)
        asked = call.arguments["backend"]
        config = c10d.BackendConfig(asked)
        names = config.get_device_backend_map()
        wants_gloo = "gloo" in names.values()
        if wants_gloo:
            call.arguments["backend"] = _with_mycoll_for_gloo(asked, names)
        group, store = original(*call.args, **call.kwargs)
        if isinstance(group, dist.ProcessGroup):
            if wants_gloo:
                _name_as_asked(group, asked, config)
            if (dist.group.WORLD or group).rank() == 0:
                _announce(frozenset(names.values()))
        return group, store

    vars(c10d)["_new_process_group_helper"] = new_process_group


def _with_mycoll_for_gloo(asked: str, names: dict[str, Any]) -> str:
    if asked == "gloo":
        return "mycoll"
    pairs = (f"{device}:{'mycoll' if name == 'gloo' else name}" for device, name in names.items())
    return ",".join(pairs)


def _name_as_asked(group: dist.ProcessGroup, asked: str, config: object) -> None:
    """Makes `get_backend` and `get_backend_config` answer as they would with Gloo.

    The group's C++ type must not become Gloo's too: DDP would cast the backend to Gloo's class.
    """
    c10d._world.pg_map[group] = asked, c10d._world.pg_map[group][1]
    c10d._world.pg_backend_config[group] = str(config)
    if group.name() == "undefined":  # Older versions of torch, for a list of devices.
        group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)


def _announce(names: frozenset[str]) -> None:
    if "gloo" in names:
        _say_once('took over this job\'s "gloo" groups')
    for name in sorted(names - {"gloo", "mycoll"}):
        _say_once(f'"{name}" groups stay as they are, since `mycoll run` replaces only "gloo"')


@functools.cache
def _say_once(text: str) -> None:
    print(f"mycoll: {text}", file=sys.stderr, flush=True)
