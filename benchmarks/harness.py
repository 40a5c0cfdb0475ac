"""Times rivals in one process, and prints ratios, peak memory, FLOP/s and agreement."""

import argparse
import ctypes
import gc
import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from lamina.cli.terminal import say, table

Work = Callable[[], object]


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int | None
    """Memory taken beyond what was held before the work, where the system can tell."""


@dataclass(frozen=True)
class Bench:
    device: torch.device
    repeats: int = 3
    profile: bool = False
    cpu_time: bool = False

    @staticmethod
    def parser(description: str | None) -> argparse.ArgumentParser:
        """The flags that benchmarks share. Add to it, then pass its result to `from_arguments`."""
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
        parser.add_argument("--repeats", type=int, default=3)
        parser.add_argument("--profile", action="store_true", help="list the dearest operations")
        parser.add_argument(
            "--cpu-time", action="store_true", help="one thread's CPU time, for a busy machine"
        )
        return parser

    @staticmethod
    def from_arguments(arguments: argparse.Namespace) -> "Bench":
        if arguments.cpu_time:
            torch.set_num_threads(1)
        device = torch.device(arguments.device)
        return Bench(device, arguments.repeats, arguments.profile, arguments.cpu_time)

    def compare(
        self, title: str, rivals: Mapping[str, Work], flops: float | None = None
    ) -> dict[str, Timing]:
        """Time each rival against the first. `flops` is the work of one call of that first."""
        timings = {name: self.time(work) for name, work in rivals.items()}
        baseline = next(iter(timings.values()))
        ceiling = self.matrix_product_rate() if flops else 0.0
        rows = []
        for name, timing in timings.items():
            row = [name, f"{timing.seconds:.4g}", f"{baseline.seconds / timing.seconds:.2f}×"]
            row.append("" if timing.peak_bytes is None else f"{timing.peak_bytes / 1e6:,.0f}")
            if flops:
                rate = flops / timing.seconds
                row += [f"{rate / 1e9:,.1f}", f"{rate / ceiling:.0%}"]
            rows.append(row)
        rates = ["GFLOP/s", "Of a float32 matrix product"] if flops else []
        say(f"{title}; {self.hardware()}")
        table(["", "Seconds", "Speed", "Peak MB", *rates], rows)
        if self.profile:
            self.print_profile(list(rivals.values())[-1])
        return timings

    def time(self, work: Work) -> Timing:
        """The median of `repeats` calls. A first call, not timed, warms up and shows the memory."""
        peak_bytes = self.peak_bytes(work)
        clock = time.process_time if self.cpu_time else time.perf_counter
        seconds = []
        for _ in range(self.repeats):
            self._wait()
            start = clock()
            work()
            self._wait()
            seconds.append(clock() - start)
        return Timing(statistics.median(seconds), peak_bytes)

    def peak_bytes(self, work: Work) -> int | None:
        gc.collect()
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
            before = torch.cuda.memory_allocated(self.device)
            work()
            return torch.cuda.max_memory_allocated(self.device) - before
        if self.device.type != "cpu" or platform.libc_ver()[0] != "glibc":
            work()
            return None
        # Give back what the last rival freed, then reset the kernel's high-water mark.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = _resident_peak_bytes()
        work()
        return _resident_peak_bytes() - before

    def matrix_product_rate(self) -> float:
        """FLOP/s of a large float32 matrix product."""
        side = 2048 if self.device.type == "cpu" else 8192
        matrix = torch.randn(side, side, device=self.device)
        return 2 * side**3 / self.time(lambda: matrix @ matrix).seconds

    def print_profile(self, work: Work, rows: int = 12) -> None:
        with torch.profiler.profile() as profiler:
            work()
            self._wait()
        on_gpu = self.device.type == "cuda"
        spent = {
            event.key: event.self_device_time_total if on_gpu else event.self_cpu_time_total
            for event in profiler.key_averages()
            if not on_gpu or event.device_type == torch.autograd.DeviceType.CUDA
        }
        dearest = sorted(spent, key=spent.__getitem__, reverse=True)[:rows]
        total = sum(spent.values())
        table(["Operation", "Share"], [(key[:70], f"{spent[key] / total:.1%}") for key in dearest])

    def hardware(self) -> str:
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)}, torch {torch.__version__}"
        return (
            f"{self.device.type}, {torch.backends.cpu.get_cpu_capability()}, "
            f"{torch.get_num_threads()} thread(s), torch {torch.__version__}"
        )

    def _wait(self) -> None:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)


def count_flops(work: Work) -> int:
    """The FLOPs of the convolutions and matrix products in one call."""
    with FlopCounterMode(display=False, custom_mapping=_CORRECTIONS) as counter:
        work()
    return counter.get_total_flops()


def relative_error(ours: Tensor, theirs: Tensor) -> float:
    return ((ours.double() - theirs.double()).norm() / theirs.double().norm()).item()


def _resident_peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _convolution_backward_flops(
    of_output: torch.Size, images: torch.Size, weight: torch.Size, *settings: object, **_: object
) -> int:
    """torch's own formula counts a depthwise filter's gradient as if the filter were dense."""
    transposed, wanted = settings[4], settings[7]
    batch, _, rows, columns = images if transposed else of_output
    return 2 * batch * rows * columns * torch.Size(weight).numel() * sum(wanted[:2])


_CORRECTIONS = {torch.ops.aten.convolution_backward: _convolution_backward_flops}
