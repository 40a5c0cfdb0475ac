"""How much memory there is, and how much a training step would take."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from math import inf
from pathlib import Path

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_USABLE_SHARE = 0.8
_PROCESS_BYTES = 600 * 2**20  # Python with torch loaded


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has a type for this; MPS, the CPU and CUDA's libraries have words."""
    words = "out of memory|can't allocate memory|not enough memory|ALLOC_FAILED"
    typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return typed or bool(re.search(words, str(error)))


def spare_bytes() -> float:
    """The main memory that this process may plan on; unbounded if the system does not say.

    A share of the machine or container decides, so that the answer is the same from run to run.
    What is free at the moment counts only if it is less. psutil knows no container's limit.
    """
    whole = min(_installed_bytes(), *_cgroup_limits(), inf)
    free = _read_number(PROC / "meminfo", "MemAvailable:") * 1024
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    unmapped = _read_number(PROC / "self/limits", "Max address space")  # `ulimit -v`
    if unmapped < inf:
        unmapped -= _read_number(PROC / "self/status", "VmSize:") * 1024
    return min(_USABLE_SHARE * whole / neighbours - _PROCESS_BYTES, free / neighbours, unmapped)


def saved_bytes(forward: Callable[[], object], weights: Iterable[Tensor]) -> int:
    """What `forward` would hold for its backward pass, beside `weights`. Nothing is held."""
    seen = {StorageWeakRef(weight.untyped_storage()): 0 for weight in weights}

    def count(tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        seen.setdefault(StorageWeakRef(storage), storage.nbytes())

    with torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing):
        forward()
    return sum(seen.values())


def _installed_bytes() -> float:
    if not hasattr(os, "sysconf"):
        return inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _cgroup_limits() -> Iterator[float]:
    """Those of this process's control group and of each above it, as Docker and Slurm set them."""
    with suppress(OSError):
        for line in (PROC / "self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            for level in (group, *group.parents):
                if not controllers:  # version 2
                    yield _read_number(CGROUPS / level / "memory.max")
                elif "memory" in controllers.split(","):
                    yield _read_number(CGROUPS / "memory" / level / "memory.limit_in_bytes")


def _read_number(file: Path, label: str = "") -> float:
    """The number after `label`. A missing file, or a word such as "max", sets no bound."""
    try:
        found = re.search(rf"^{label}\s*(\d+)", file.read_text(), re.MULTILINE)
    except OSError:
        return inf
    return int(found[1]) if found else inf
