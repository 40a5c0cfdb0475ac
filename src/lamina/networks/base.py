"""What every network offers to training and prediction, and the adapter for a user's own."""

from collections.abc import Sequence
from contextlib import nullcontext
from copy import deepcopy
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lamina.core.errors import LaminaError

Interpolation = Literal["bilinear", "nearest-exact", "area", "bicubic"]

# Most U shapes halve a slice five times at most, and a volume four times.
_USUAL_MULTIPLE = {2: 32, 3: 16}


class Network(nn.Module):
    """Turns images [batch, channel, row, column] into a list of logit maps, coarse to fine.

    Each map has its own resolution and covers the whole image. A volume network has a slice axis
    before the rows, in its images and in its maps.
    """

    is_own: bool = False
    """Whether it wraps a user's module, which Lamina must not fold, cast or rearrange."""
    volumetric: bool = False
    """Whether it takes volumes rather than single slices."""
    input_size: int | None = None
    """The side that images are resized to, or None if the network is fully convolutional."""
    multiple: int = 1
    """Images whose sides are multiples of this need no padding."""
    slice_multiple: int = 1
    """The same, for the slices of a volume network."""
    head_weights: tuple[float, ...] = (1.0,)
    """Each map's share of the prediction. A map of weight 0 serves only the loss."""
    interpolation: Interpolation = "bilinear"

    def logits(self, images: Tensor) -> Tensor:
        """The prediction as one tensor of the images' size, as a sliding window needs it."""
        return self.combine(self(images), images.shape[2:])

    def combine(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        """The prediction's logits: the weighted sum of the maps, each resized to `size`."""
        terms = [
            resize(logits if weight == 1 else weight * logits, size, self.interpolation)
            for weight, logits in zip(self.head_weights, maps, strict=True)
            if weight != 0
        ]
        return sum(terms[1:], terms[0])


class OwnNetwork(Network):
    """Wraps a module that turns images into one logit map, or into a list of them.

    The wrapper pads images to a size that the module can take, and crops its maps again. The
    module may state three attributes:

    - `spatial_dims`: 2 for slices or 3 for volumes. Without it, a module that holds a 3D
      convolution takes volumes.
    - `multiple`: what each side of an image must be a multiple of; 32 for slices and 16 for
      volumes if not stated.
    - `input_size`: the side of the only square that a 2D module takes, as for a vision transformer.
    """

    is_own = True

    def __init__(self, module: nn.Module, name: str, classes: int) -> None:
        super().__init__()
        self.module, self.name, self.classes = module, name, classes
        in_3d = any(isinstance(layer, nn.Conv3d | nn.ConvTranspose3d) for layer in module.modules())
        dims = _whole_number(module, "spatial_dims") or (3 if in_3d else 2)
        if dims not in _USUAL_MULTIPLE:
            raise LaminaError(f"{name} has spatial_dims = {dims}. Lamina takes 2 or 3.")
        self.volumetric = dims == 3
        self.input_size = None if self.volumetric else _whole_number(module, "input_size")
        usual = self.input_size or _USUAL_MULTIPLE[dims]
        self.padded_to = _whole_number(module, "multiple") or usual
        # Tiles are cut to a multiple of at most 32, and `forward` pads them the rest of the way.
        self.multiple = self.padded_to if self.padded_to <= 32 else 32
        self.slice_multiple = self.multiple if self.volumetric else 1

    def forward(self, images: Tensor) -> list[Tensor]:
        size = images.shape[2:]
        step = self.padded_to
        short = [(side + step - 1) // step * step - side for side in size]
        # An export must serve every size of tile, so it pads unless all of them fit.
        if 32 % step == 0 if torch.compiler.is_exporting() else not any(short):
            return self._maps(images)
        padded = F.pad(images, [n for side in reversed(short) for n in (0, side)])
        maps = self._maps(padded)
        inside = [slice(None), slice(None), *(slice(side) for side in size)]
        return [resize(logits, padded.shape[2:])[tuple(inside)] for logits in maps]

    def combine(self, maps: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        resized = [resize(logits, size) for logits in maps]
        return sum(resized[1:], resized[0])

    def _maps(self, images: Tensor) -> list[Tensor]:
        # A copy, since `contiguous()` would leave one channel with its channels-last strides.
        given = self.module(images.clone(memory_format=torch.contiguous_format))
        if isinstance(given, Tensor):
            # MONAI's DynUNet stacks the maps of its deep supervision on a second axis.
            given = given.unbind(1) if given.ndim == images.ndim + 1 else [given]
        maps = list(given) if isinstance(given, list | tuple) else []
        if not maps or not all(self._fits(logits, images) for logits in maps):
            found = [list(m.shape) if isinstance(m, Tensor) else type(m).__name__ for m in maps]
            axes = "slice, " * self.volumetric + "row, column"
            raise LaminaError(
                f"For images of shape {list(images.shape)}, {self.name} gives "
                f"{found or type(given).__name__}. It must give logits as "
                f"[batch, {self.classes}, {axes}], or a list of such maps."
            )
        return maps

    def _fits(self, logits: object, images: Tensor) -> bool:
        return (
            isinstance(logits, Tensor)
            and logits.ndim == images.ndim
            and logits.shape[1] == self.classes
        )


def _whole_number(module: nn.Module, attribute: str) -> int | None:
    value = getattr(module, attribute, None)
    return value if isinstance(value, int) and value > 0 else None


def copy_network(network: Network) -> Network:
    """A deep copy, also of a module that keeps maps of its last call, as MONAI's DynUNet does."""
    with _DetachingCopies() if network.is_own else nullcontext():
        return deepcopy(network)


class _DetachingCopies(TorchFunctionMode):
    """Lets `deepcopy` take tensors that are part of a graph, which torch refuses."""

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def resize(maps: Tensor, size: Sequence[int], mode: Interpolation = "bilinear") -> Tensor:
    """Resample maps to `size`. For volumes, "bilinear" and "bicubic" mean trilinear."""
    if maps.ndim == 5:
        size = (*maps.shape[2 : 5 - len(size)], *size)
    # Comparing sizes during an export would tie the graph to the example's size.
    if not torch.compiler.is_exporting() and tuple(maps.shape[2:]) == tuple(size):
        return maps
    linear = maps.ndim == 5 and mode in ("bilinear", "bicubic")
    return F.interpolate(maps, size=tuple(size), mode="trilinear" if linear else mode)


def upsample(maps: Tensor, factor: float | tuple[int, ...]) -> Tensor:
    """Repeat each value `factor` times, in the maps' own precision.

    Autocast on CUDA would do that in float32, which doubles the memory and gains nothing.
    """
    with without_autocast(maps):
        return F.interpolate(maps, scale_factor=factor)


def without_autocast(tensor: Tensor) -> torch.autocast:
    device = "cpu" if tensor.is_meta else tensor.device.type  # meta has no autocast
    return torch.autocast(device, enabled=False)


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Repeat the last row and column until both sides are multiples of `multiple`."""
    below, right = (
        (side + multiple - 1) // multiple * multiple - side for side in images.shape[-2:]
    )
    if not torch.compiler.is_exporting() and below == right == 0:
        return images
    return F.pad(images, (0, right, 0, below), mode="replicate")


def crop_padding(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Undo `pad_to_multiple`, for images whose own size was `size`."""
    rows, columns = size
    return maps.narrow(-2, 0, rows).narrow(-1, 0, columns)
