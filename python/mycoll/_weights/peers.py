"""Keeps a group's ranks in step while they load, so that one rank's error is raised on all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

Result = TypeVar("Result")

# An error is raised on all ranks as the first of these that it is an instance of.
KINDS = FileNotFoundError, OSError, ValueError, TypeError, MemoryError, torch.OutOfMemoryError


@dataclass(frozen=True)
class _Failure:
    kind: type[Exception]
    text: str


class Peers:
    def __init__(self, group: dist.ProcessGroup) -> None:
        self.group, self.rank, self.size = group, group.rank(), group.size()

    def each(self, step: Callable[[], Result]) -> list[Result]:
        """Runs `step` on every rank, and returns all results or raises the first rank's error."""
        cause = None
        outcome: Result | _Failure
        try:
            outcome = step()
        except Exception as error:
            kind = next((kind for kind in KINDS if isinstance(error, kind)), RuntimeError)
            cause, outcome = error, _Failure(kind, str(error))
        outcomes: list[Any] = [outcome] * self.size
        if self.size > 1:
            dist.all_gather_object(outcomes, outcome, self.group)
        for rank, theirs in enumerate(outcomes):
            if isinstance(theirs, _Failure):
                raise theirs.kind(f"mycoll: on rank {rank}, {theirs.text}") from cause
        return outcomes

    def from_rank(self, source: int, value: Result | None) -> Result:
        """Returns the `value` that rank `source` has passed."""
        values = [value]
        dist.broadcast_object_list(values, group=self.group, group_src=source)
        return cast(Result, values[0])
