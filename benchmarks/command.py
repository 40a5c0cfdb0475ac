"""The time and peak memory of a whole `lamina` command."""

import os
import subprocess
import sys
import time


def run_lamina(*arguments: object) -> tuple[float, int]:
    """Seconds and peak bytes. Linux counts this process's own peak as the least of the latter."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "lamina", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"`lamina {arguments[0]}` failed.")
    return time.perf_counter() - start, usage.ru_maxrss * 1024
