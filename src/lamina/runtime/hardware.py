"""Running torch well: the device, its precision and layout, CUDA graphs and matrix products."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Self, TypeVar

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional

from lamina.core.errors import LaminaError, warn
from lamina.runtime.machine import FloatPrecision, is_out_of_memory

Module = TypeVar("Module", bound=nn.Module)
Pass = Callable[[Tensor], Tensor]
_Recording = tuple[torch.cuda.CUDAGraph, Tensor, Tensor]  # with its input and its output
_MOST_SHAPES = 4  # that are recorded for each pass
_LEAST_MULTIPLICATIONS = 2**22  # in fewer, calling oneDNN costs more than it saves
_GPU_SHARE = 0.95  # of its free memory; the rest is for CUDA's own libraries
_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d)


@dataclass(frozen=True)
class Hardware:
    """A torch device, and the floating-point type that networks compute in on it."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, name: str = "auto", precision: FloatPrecision = "auto") -> Self:
        device = _device(name)
        return cls(device, _fastest(device) if precision == "auto" else getattr(torch, precision))

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def layout(self) -> torch.memory_format:
        """Channels last is faster, but on MPS older releases of torch get its batch norm wrong."""
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    def arrange(self, tensor: Tensor) -> Tensor:
        """A batch of slices or volumes, or a convolution's weights, on the device in `layout`."""
        deep = tensor.ndim == 5 and self.layout == torch.channels_last
        return tensor.to(self.device, memory_format=torch.channels_last_3d if deep else self.layout)

    def upload(self, tensor: Tensor) -> Tensor:
        """Copy to the device. Only CUDA need not wait: MPS may read a tensor after it is freed."""
        return tensor.to(self.device, non_blocking=self.is_cuda)

    def place(self, module: Module) -> Module:
        """Move a module to the device, with its convolutions' weights in its `layout`."""
        module.to(self.device)
        for layer in () if keeps_layout(module) else module.modules():
            if isinstance(layer, _CONVOLUTIONS):
                layer.weight.data = self.arrange(layer.weight.data)
        return module

    def place_frozen(self, module: Module) -> Module:
        """`place`, for prediction: the weights that autocast would cast on each call, cast once."""
        if keeps_layout(module):
            return self.place(module)
        for layer in self.place(module).modules():
            if isinstance(layer, (*_CONVOLUTIONS, nn.Linear)):
                layer.to(self.dtype)
        for parent in list(module.modules()) if self.device.type == "cpu" else ():
            for name, layer in list(parent.named_children()):
                if type(layer) is nn.Linear:
                    setattr(parent, name, FrozenLinear(layer))
        return module

    @contextmanager
    def limited_to(self, threads: int | None) -> Iterator[None]:
        """Let torch use so many of the CPU's threads, within the block."""
        before = torch.get_num_threads()
        torch.set_num_threads(threads or before)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    def graphs(self) -> "Graphs | None":
        """A new pool of CUDA graphs, if the device has them."""
        return Graphs() if self.is_cuda else None

    def autocast(self) -> AbstractContextManager[object]:
        if self.dtype == torch.float32:
            return nullcontext()
        # CUDA graphs cannot replay autocast's cache of weights.
        return torch.autocast(self.device.type, self.dtype, cache_enabled=not self.is_cuda)

    def __str__(self) -> str:
        precision = str(self.dtype).removeprefix("torch.")
        if self.device.type == "cpu":
            return f"CPU, {torch.get_num_threads()} thread(s), {precision}"
        name = torch.cuda.get_device_name(self.device) if self.is_cuda else "Apple MPS"
        return f"{name}, {precision}"


def keeps_layout(module: nn.Module) -> bool:
    """Whether a module holds a user's own network, which may rely on plain layouts and weights."""
    return any(getattr(part, "is_own", False) for part in module.modules())


def _device(name: str) -> torch.device:
    counts = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    present = [kind for kind, count in counts.items() if count]
    kind, _, index = (present[0] if name == "auto" else name).partition(":")
    if kind not in present or (index and not (index.isdecimal() and int(index) < counts[kind])):
        raise LaminaError(
            f"This machine has no device {name!r}. Use "
            + " or ".join(f'`device="{kind}"`' for kind in present)
            + "."
        )
    if kind != "cuda":
        return torch.device(kind)
    device = torch.device(kind, int(index or os.environ.get("LOCAL_RANK", "0")) % counts[kind])
    if (fault := _try_cuda(device)) is None:
        if sys.platform == "win32":
            _forbid_spilling(device)
        return device
    problem = f"This build of torch cannot use the GPU {device} ({fault})."
    fix = "Update the NVIDIA driver, or install a build of torch that supports the card."
    if name != "auto":
        raise LaminaError(f'{problem} {fix} Until then, use `device="cpu"`.')
    warn(f"{problem} Lamina runs on the CPU instead. {fix}")
    return torch.device("cpu")


def _try_cuda(device: torch.device) -> str | None:
    """Make `device` current and run a kernel on it. Returns what went wrong, if anything did."""
    try:
        torch.cuda.set_device(device)
        major, minor = torch.cuda.get_device_capability(device)
        built = re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
        if built and 10 * major + minor < min(map(int, built)):
            return f"it has no kernels for compute capability {major}.{minor}"
        torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError) as error:  # the second, from a build with no CUDA
        return str(error).strip().partition("\n")[0]
    return None


def _forbid_spilling(device: torch.device) -> None:
    """Make torch raise an error when the GPU is full, so that Lamina can shrink the batch.

    NVIDIA's Windows driver otherwise moves tensors to main memory, and runs many times slower.
    """
    free, total = torch.cuda.mem_get_info(device)
    usable = _GPU_SHARE * (free + torch.cuda.memory_reserved(device))
    torch.cuda.set_per_process_memory_fraction(min(1.0, usable / total), device)


def _fastest(device: torch.device) -> torch.dtype:
    """Half precision only where the hardware computes it: emulated, it is slower than float32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def saved_bytes(forward: Callable[[], object], weights: Iterable[Tensor]) -> int:
    """What `forward` would hold for its backward pass, beside `weights`. Nothing is held."""
    seen = {StorageWeakRef(weight.untyped_storage()): 0 for weight in weights}

    def count(tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        seen.setdefault(StorageWeakRef(storage), storage.nbytes())

    with torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing):
        forward()
    return sum(seen.values())


def own_stream() -> AbstractContextManager[object]:
    """A stream for a graph capture, which is left even if the capture fails. torch's is not."""
    return torch.cuda.stream(torch.cuda.Stream())


class Graphs:
    """CUDA graphs, which replay a recorded pass without the cost of launching each kernel.

    A pass is recorded when it gets the same shape twice in a row.
    All graphs share one memory pool, so an ensemble needs the working memory of one network. That
    is safe since they run one at a time, and each result is copied out before the next runs.
    """

    def __init__(self) -> None:
        self.recorded: dict[tuple[Pass, torch.Size], _Recording] = {}
        self.recording = True
        self._last_shapes: dict[Pass, torch.Size] = {}
        self._counts: Counter[Pass] = Counter()
        self._pool = torch.cuda.graphs.graph_pool_handle()

    def run(self, forward: Pass, images: Tensor) -> Tensor:
        key = forward, images.shape
        repeated = self._last_shapes.get(forward) == images.shape
        self._last_shapes[forward] = images.shape
        has_room = self.recording and self._counts[forward] < _MOST_SHAPES
        if repeated and has_room and key not in self.recorded:
            self._record(forward, images)
        if key not in self.recorded:
            return forward(images)
        graph, source, result = self.recorded[key]
        source.copy_(images)
        graph.replay()
        return result.clone()

    def release(self) -> None:
        """Give the pool back, and record no more."""
        self.recorded.clear()
        self.recording = False

    def _record(self, forward: Pass, images: Tensor) -> None:
        graph, source = torch.cuda.CUDAGraph(), images.clone()
        try:
            with (
                own_stream(),
                torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"),
            ):
                result = forward(source)
        except RuntimeError as error:
            self.release()
            if not is_out_of_memory(error):
                warn(f"This network cannot run as a CUDA graph, so it runs step by step ({error}).")
        else:
            self.recorded[forward, images.shape] = graph, source, result
            self._counts[forward] += 1


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, for tensors that need no gradient.

    torch gives float32 products on a CPU to MKL, which runs at under half of oneDNN's rate on
    AMD's processors.
    """
    if (
        rows.is_cpu
        and rows.dtype == weight.dtype == torch.float32
        and rows.numel() * len(weight) >= _LEAST_MULTIPLICATIONS
        and torch.backends.mkldnn.is_available()
    ):
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return functional.linear(rows, weight, bias)


class FrozenLinear(nn.Module):
    """A linear layer that can no longer be trained."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


def times_transposed(first: Tensor, second: Tensor) -> Tensor:
    """first @ second.mT, of two batches of matrices."""
    if first.is_cpu and first[0].numel() * second.shape[1] >= _LEAST_MULTIPLICATIONS:
        return torch.stack(list(map(linear, first, second)))
    return first @ second.mT
