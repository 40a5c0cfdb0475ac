"""MERIT. Rahman and Marculescu, "Multi-scale Hierarchical Vision Transformer with Cascaded
Attention Decoding for Medical Image Segmentation", 2023."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat
from torch import Tensor, nn

from lamina.core.errors import LaminaError
from lamina.networks.backbone import Backbone
from lamina.networks.base import Interpolation, Network, resize
from lamina.networks.cascade import Aggregation, Cascade

Side = Annotated[int, Field(ge=32, le=2048, multiple_of=32)]


class Merit(Network):
    """MERIT: one or two backbones, each at its own image size, whose decoded logits are added.

    docs/networks.md explains the options.
    """

    def __init__(
        self,
        classes: int,
        channels: int = 1,
        *,
        pretrained: bool = True,
        backbone: str = "small",
        sizes: Annotated[tuple[Side, ...], Field(min_length=1, max_length=2)] = (256, 224),
        cascaded: bool = True,
        decoder: Literal["cascade", "none"] = "cascade",
        aggregation: Aggregation = "add",
        shared_decoder: bool = True,
        per_scale_statistics: bool = False,
        interpolation: Interpolation = "bilinear",
        head_weights: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] = (1, 1, 1, 1),
        weights: tuple[Path, ...] | Path | None = None,
    ) -> None:
        super().__init__()
        if not any(head_weights):
            raise LaminaError("The option head_weights is all zeros. Give a head some weight.")
        files = weights if isinstance(weights, tuple) else (weights,) * len(sizes)
        if pretrained and len(files) != len(sizes):
            raise LaminaError(
                f"The option weights names {len(files)} files for the sizes {list(sizes)}. "
                "Give one for each size, in the same order."
            )
        self.sizes = sizes
        self.input_size = max(sizes)
        self.interpolation = interpolation
        self.head_weights = head_weights

        self.stem = nn.Sequential(nn.Conv2d(channels, 3, 1), nn.BatchNorm2d(3), nn.ReLU())
        backbones = [
            Backbone(backbone, size, pretrained, files[scale] if pretrained else None)
            for scale, size in enumerate(sizes)
        ]
        self.backbones = nn.ModuleList(backbones)
        widths = backbones[0].widths
        copies = 1 if shared_decoder else len(sizes)
        per_scale = per_scale_statistics and copies < len(sizes)
        self.decoders = nn.ModuleList(
            Cascade(widths, aggregation, per_scale, deepest_first=True)
            for _ in range(copies)
            if decoder == "cascade"
        )
        self.heads = nn.ModuleList(Heads(widths, classes) for _ in range(copies))
        self.guide = nn.Conv2d(widths[-1], 1, 1) if cascaded and len(sizes) == 2 else None

    def forward(self, images: Tensor) -> list[Tensor]:
        side = max(self.sizes)
        images = self.stem(resize(images, (side, side)))  # batch, 3, row, column
        features = self._encode(images, 0)
        decoded = self._decode(features, 0)
        maps = self.heads[0](decoded)
        if len(self.sizes) == 1:
            return maps

        if self.guide is None:
            features = self._encode(images, 1)
        else:
            saliency = self._like(self.guide(decoded[-1]).sigmoid(), images)
            guided = self._encode(images * saliency, 1)
            features = [
                own + self._like(first, own) for own, first in zip(guided, features, strict=True)
            ]
        others = self.heads[-1](self._decode(features, 1))
        finer, coarser = (maps, others) if self.sizes[0] == side else (others, maps)
        return [own + self._like(other, own) for own, other in zip(finer, coarser, strict=True)]

    def _encode(self, images: Tensor, scale: int) -> list[Tensor]:
        size = self.sizes[scale]
        if size != self.input_size:
            images = resize(images, (size, size), self.interpolation)
        return self.backbones[scale](images)

    def _decode(self, features: list[Tensor], scale: int) -> list[Tensor]:
        if not self.decoders:
            return features
        return self.decoders[scale % len(self.decoders)](features, scale)

    def _like(self, maps: Tensor, other: Tensor) -> Tensor:
        return resize(maps, other.shape[-2:], self.interpolation)


class Heads(nn.Module):
    """A 1×1 convolution to logits for each stage."""

    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(nn.Conv2d(width, classes, 1) for width in widths)

    def forward(self, decoded: list[Tensor]) -> list[Tensor]:
        return [head(maps) for head, maps in zip(self.stages, decoded, strict=True)]
