"""The time and peak memory of a whole `lamina` command."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    """CPU time counts all of a command's processes, and memory the largest one.

    Linux counts the benchmark's own peak as the least of that memory.
    """

    seconds: float
    cpu_seconds: float
    peak_bytes: int


def run_lamina(*arguments: object, tree: Path | None = None, threads: int | None = None) -> Cost:
    """Run the command, from the source `tree` if one is given, on so many threads."""
    settings = {"PYTHONPATH": str(tree / "src")} if tree else {}
    if threads:
        settings |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    command, start = [sys.executable, "-m", "lamina", *map(str, arguments)], time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`lamina {arguments[0]}` failed.")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - start, cpu_seconds, usage.ru_maxrss * 1024)
