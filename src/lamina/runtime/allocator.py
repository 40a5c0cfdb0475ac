"""Keeping freed memory in the process, on Linux.

By default glibc returns each large tensor to the kernel, which must then clear the same pages for
the next layer. On a CPU that takes a tenth of a step or more.
"""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


@contextmanager
def without_collection() -> Iterator[None]:
    """For importing torch, whose many objects Python would search for garbage again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def keep_freed_memory() -> None:
    """Affects the whole process, so the commands call this and the library does not."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 128 * 2**20)
        libc.mallopt(_TRIM_THRESHOLD, -1)  # never: each training step frees gigabytes
