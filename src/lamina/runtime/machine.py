"""What the machine offers: cores, memory and a GPU. Nothing here loads torch."""

import ctypes
import gc
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import ceil, inf
from pathlib import Path
from typing import Literal

FloatPrecision = Literal["auto", "float32", "bfloat16", "float16"]
Precision = Literal["auto", "int8", "float32", "bfloat16", "float16"]  # of prediction

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_USABLE_SHARE = 0.8
_PROCESS_BYTES = 600 * 2**20  # Python with torch loaded
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def cores() -> int:
    """How many cores to use: OMP_NUM_THREADS if it is set, else all that this process may."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    import psutil

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else inf
    physical = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return max(1, int(min(physical, allowed, *_cgroup_quotas())))


def may_have_gpu() -> bool:
    """False where no GPU can be present, which spares loading torch to ask."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # AMD's
    return True


def is_out_of_memory(error: BaseException) -> bool:
    """Whether Python, torch or onnxruntime ran out of memory. Most say so only in words."""
    words = "out of memory|can't allocate memory|not enough memory|ALLOC_FAILED|Failed to allocate"
    torch = sys.modules.get("torch")
    typed = isinstance(error, (MemoryError, torch.OutOfMemoryError) if torch else MemoryError)
    return typed or bool(re.search(words, str(error)))


def spare_bytes() -> float:
    """The main memory that this process may plan on.

    A share of the machine or container decides, so that the answer is the same from run to run.
    What is free at the moment counts only if it is less. psutil knows no container's limit.
    """
    import psutil

    memory = psutil.virtual_memory()
    whole, free = min([memory.total, *_cgroup_limits()]), memory.available
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    unmapped = _read_number(PROC / "self/limits", "Max address space")  # `ulimit -v`
    if unmapped < inf:
        unmapped -= _read_number(PROC / "self/status", "VmSize:") * 1024
    return min(_USABLE_SHARE * whole / neighbours - _PROCESS_BYTES, free / neighbours, unmapped)


@contextmanager
def without_collection() -> Iterator[None]:
    """For large imports, whose many objects Python would search for garbage again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_nibabel_alone() -> None:
    """Load nibabel without its DICOM reader, which is two thirds of its start-up and never used.

    Commands call this, and the library does not.
    """
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]  # so that importing it fails
        try:
            import nibabel  # noqa: F401
        finally:
            del sys.modules["pydicom"]


def keep_freed_memory() -> None:
    """Keep freed memory in the process, on Linux. Commands call this, and the library does not.

    By default glibc returns each large tensor to the kernel, which must then clear the same pages
    for the next layer. On a CPU that takes a tenth of a step or more.
    """
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 128 * 2**20)
        libc.mallopt(_TRIM_THRESHOLD, -1)  # never: each training step frees gigabytes


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's control group and each above it, where Docker and Slurm set their limits."""
    with suppress(OSError):
        for line in (PROC / "self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            group = Path(name.lstrip("/"))
            for level in (group, *group.parents):
                if not controllers:  # version 2
                    yield CGROUPS / level
                elif controller in controllers.split(","):
                    yield CGROUPS / controller / level


def _cgroup_limits() -> Iterator[float]:
    """Limits on memory in bytes, by the names of versions 2 and 1."""
    for group in _cgroups("memory"):
        yield min(_read_number(group / "memory.max"), _read_number(group / "memory.limit_in_bytes"))


def _cgroup_quotas() -> Iterator[float]:
    """Limits on CPU time in cores, by the names of versions 2 and 1."""
    for group in _cgroups("cpu"):
        quota = min(_read_number(group / "cpu.max"), _read_number(group / "cpu.cfs_quota_us"))
        period = min(
            _read_number(group / "cpu.max", r"\d+ "), _read_number(group / "cpu.cfs_period_us")
        )
        if max(quota, period) < inf:
            yield ceil(quota / period)


def _read_number(file: Path, label: str = "") -> float:
    """The number after `label`. A missing file, or a word such as "max", sets no bound."""
    try:
        found = re.search(rf"^{label}\s*(\d+)", file.read_text(), re.MULTILINE)
    except OSError:
        return inf
    return int(found[1]) if found else inf
