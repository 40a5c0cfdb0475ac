"""Which device to use, and in what precision."""

import os
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Literal, Self, TypeVar

import torch

from lamina.core.errors import LaminaError, warn
from lamina.runtime.products import FrozenLinear

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Module = TypeVar("Module", bound=torch.nn.Module)
_CONVOLUTIONS = (torch.nn.Conv2d, torch.nn.Conv3d, torch.nn.ConvTranspose2d)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, name: str = "auto", precision: Precision = "auto") -> Self:
        device = _device(name)
        return cls(device, _fastest(device) if precision == "auto" else getattr(torch, precision))

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def layout(self) -> torch.memory_format:
        """Channels last is faster, but on MPS older releases of torch get its batch norm wrong."""
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    def arrange(self, tensor: torch.Tensor) -> torch.Tensor:
        """A batch of slices or volumes, or a convolution's weights, on the device in `layout`."""
        deep = tensor.ndim == 5 and self.layout == torch.channels_last
        return tensor.to(self.device, memory_format=torch.channels_last_3d if deep else self.layout)

    def upload(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy to the device. Only CUDA need not wait: MPS may read a tensor after it is freed."""
        return tensor.to(self.device, non_blocking=self.is_cuda)

    def place(self, module: Module) -> Module:
        """Move a module to the device, with its convolutions' weights in its `layout`."""
        module.to(self.device)
        for layer in module.modules():
            if isinstance(layer, _CONVOLUTIONS):
                layer.weight.data = self.arrange(layer.weight.data)
        return module

    def place_frozen(self, module: Module) -> Module:
        """`place`, for prediction: the weights that autocast would cast on each call, cast once."""
        for layer in self.place(module).modules():
            if isinstance(layer, (*_CONVOLUTIONS, torch.nn.Linear)):
                layer.to(self.dtype)
        for parent in list(module.modules()) if self.device.type == "cpu" else ():
            for name, layer in list(parent.named_children()):
                if type(layer) is torch.nn.Linear:
                    setattr(parent, name, FrozenLinear(layer))
        return module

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
            f"This machine has no device {name!r}. Use --device {' or '.join(present)}."
        )
    if kind != "cuda":
        return torch.device(kind)
    device = torch.device(kind, int(index or os.environ.get("LOCAL_RANK", "0")) % counts[kind])
    if (fault := _try_cuda(device)) is None:
        return device
    problem = f"This build of torch cannot use the GPU {device} ({fault})."
    fix = "Update the NVIDIA driver, or install a build of torch that supports the card."
    if name != "auto":
        raise LaminaError(f"{problem} {fix} Until then, use --device cpu.")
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


def _fastest(device: torch.device) -> torch.dtype:
    """Half precision only where the hardware computes it: emulated, it is slower than float32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32
