"""A user's own torch module, adapted to what training and prediction expect of a network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from lamina.core.errors import LaminaError
from lamina.networks.base import Network, resize

# Most U shapes halve a slice five times at most, and a volume four times.
_USUAL_MULTIPLE = {2: 32, 3: 16}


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
        padded = functional.pad(images, [n for side in reversed(short) for n in (0, side)])
        inside = (..., *(slice(side) for side in size))
        maps = self._maps(padded)
        return [resize(logits, padded.shape[2:])[inside] for logits in maps]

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
