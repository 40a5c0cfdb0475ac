"""ResNet. He et al., "Deep Residual Learning for Image Recognition", CVPR 2016.

Its tensors have timm's names, so timm's weights fit. Importing timm takes longer than segmenting a
scan does, so only a network that starts from those weights loads it.
"""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

Depth = Literal["resnet18", "resnet34", "resnet50"]


class Basic(nn.Module):
    """The residual block of ResNet-18 and ResNet-34."""

    EXPANSION = 1

    def __init__(self, given: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normed(given, width, 3, stride)
        self.conv2, self.bn2 = _normed(width, width, 3, zeroed=True)
        self.downsample = _shortcut(given, width, stride)

    def forward(self, maps: Tensor) -> Tensor:
        inner = self.bn1(self.conv1(maps)).relu_()
        return self.bn2(self.conv2(inner)).add_(self.downsample(maps)).relu_()


class Bottleneck(nn.Module):
    """The residual block of ResNet-50."""

    EXPANSION = 4

    def __init__(self, given: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normed(given, width, 1)
        self.conv2, self.bn2 = _normed(width, width, 3, stride)
        self.conv3, self.bn3 = _normed(width, self.EXPANSION * width, 1, zeroed=True)
        self.downsample = _shortcut(given, self.EXPANSION * width, stride)

    def forward(self, maps: Tensor) -> Tensor:
        inner = self.bn1(self.conv1(maps)).relu_()
        inner = self.bn2(self.conv2(inner)).relu_()
        return self.bn3(self.conv3(inner)).add_(self.downsample(maps)).relu_()


_BLOCKS: dict[Depth, tuple[type[Basic | Bottleneck], tuple[int, ...]]] = {
    "resnet18": (Basic, (2, 2, 2, 2)),
    "resnet34": (Basic, (3, 4, 6, 3)),
    "resnet50": (Bottleneck, (3, 4, 6, 3)),
}


class ResNetStages(nn.Module):
    """A ResNet cut after its first `stages` maps, from stride 2 on. They have these `widths`."""

    def __init__(self, depth: Depth, channels: int, stages: int) -> None:
        super().__init__()
        block, counts = _BLOCKS[depth]
        self.conv1, self.bn1 = _normed(channels, 64, 7, 2)
        self.widths = [64]
        for level, count in enumerate(counts[: stages - 1]):
            width = 64 * 2**level
            first = block(self.widths[-1], width, 2 if level else 1)
            self.widths.append(block.EXPANSION * width)
            rest = (block(self.widths[-1], width, 1) for _ in range(count - 1))
            self.add_module(f"layer{level + 1}", nn.Sequential(first, *rest))

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.bn1(self.conv1(images)).relu_()]
        for level in range(1, len(self.widths)):
            given = functional.max_pool2d(maps[0], 3, 2, 1) if level == 1 else maps[-1]
            maps.append(self.get_submodule(f"layer{level}")(given))
        return maps


def _normed(
    given: int, width: int, kernel: int, stride: int = 1, *, zeroed: bool = False
) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    """A convolution and its batch norm. If `zeroed`, the block starts as its shortcut alone."""
    conv = nn.Conv2d(given, width, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_uniform_(conv.weight, mode="fan_out", nonlinearity="relu")
    norm = nn.BatchNorm2d(width)
    nn.init.constant_(norm.weight, 0 if zeroed else 1)
    return conv, norm


def _shortcut(given: int, width: int, stride: int) -> nn.Module:
    if (given, stride) == (width, 1):
        return nn.Identity()
    return nn.Sequential(*_normed(given, width, 1, stride))
