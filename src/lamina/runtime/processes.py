"""The processes that `torchrun` starts. Without it, there is one."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from lamina.core.errors import LaminaError

if TYPE_CHECKING:
    from lamina.runtime.hardware import Hardware

T = TypeVar("T")
_PATIENCE = timedelta(hours=24)  # one process may check or predict for hours while another waits


@dataclass(frozen=True)
class Processes:
    """This process's `rank` among the `size` that work together."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the first process, which alone writes shared files."""
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This process's part of `items`. Each item goes to exactly one process."""
        return items[self.rank :: self.size]

    def gather(self, value: Any) -> list[Any]:
        """Each process's JSON `value`, by rank. (torch's own object gathering uses pickle.)"""
        if self.size == 1:
            return [value]
        import torch
        from torch import distributed

        data = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
        longest = torch.tensor(len(data))
        distributed.all_reduce(longest, distributed.ReduceOp.MAX)
        padded = torch.nn.functional.pad(data, (0, int(longest) - len(data)), value=ord(" "))
        parts = [torch.empty_like(padded) for _ in range(self.size)]
        distributed.all_gather(parts, padded)
        return [json.loads(part.numpy().tobytes()) for part in parts]

    def each(self, work: Callable[[], Any]) -> list[Any]:
        """Gather the results of `work`. If it refuses in one process, all of them refuse."""
        if self.size == 1:
            return [work()]
        try:
            outcome = {"result": work()}
        except LaminaError as error:
            outcome = {"refusal": str(error)}
        outcomes = self.gather(outcome)
        for outcome in outcomes:
            if "refusal" in outcome:
                raise LaminaError(outcome["refusal"])
        return [outcome["result"] for outcome in outcomes]

    def first(self, work: Callable[[], Any]) -> Any:
        """Do `work` in the first process alone, and give every process its result."""
        return self.each(lambda: work() if self.leads else None)[0]


@contextmanager
def join_processes(hardware: "Hardware | None") -> Iterator[Processes]:
    """Connect to the other processes that `torchrun` started, if there are any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes()
        return
    from torch import distributed

    ours = not distributed.is_initialized()
    if ours:
        backend = "cpu:gloo,cuda:nccl" if hardware and hardware.is_cuda else "gloo"
        distributed.init_process_group(backend, timeout=_PATIENCE)
    try:
        yield Processes(distributed.get_rank(), distributed.get_world_size())
    finally:
        if ours:
            distributed.destroy_process_group()
