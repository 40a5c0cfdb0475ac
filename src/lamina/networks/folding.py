"""Folding batch norms, layer scales and position biases into the layers before prediction."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from lamina.networks.base import Network, copy_network
from lamina.networks.cascade import DoublingConv, Normed

# timm's blocks call their parts by hand, so only their source shows what feeds what. They are
# matched by name, which spares networks without a backbone from loading timm.
_RESNET = (("conv1", "bn1"), ("conv2", "bn2"), ("conv3", "bn3"))
_FEEDS = {
    "lamina.networks.resnet.ResNetStages": _RESNET[:1],
    "lamina.networks.resnet.Basic": _RESNET[:2],
    "lamina.networks.resnet.Bottleneck": _RESNET,
    "timm.models.resnet.BasicBlock": _RESNET[:2],
    "timm.models.resnet.Bottleneck": _RESNET,
    "timm.models.maxxvit.Stem": (("conv1", "norm1"),),
    "timm.models.maxxvit.MbConvBlock": (("conv1_1x1", "norm1"), ("conv2_kxk", "norm2")),
}
_LAYER_SCALES = {
    "timm.models.maxxvit.PartitionAttentionCl": (("attn.proj", "ls1"), ("mlp.fc2", "ls2")),
    "timm.models.maxxvit.ConvNeXtBlock": (("mlp.fc2", "ls"),),
}
_POSITION_BIASES = ("RelPosMlp", "RelPosBias", "RelPosBiasTf")


@torch.no_grad()
def fold_for_inference(network: Network) -> Network:
    """A faster copy that gives the same maps as `network.eval()`, and cannot be trained.

    Args:
        network: One from `create_network`. It is left as it is. A user's own network is only
            copied, since its layers may do more than their types say.

    Example:
        >>> network = lamina.create_network("unet", classes=3, widths=[8, 16])
        >>> lamina.networks.fold_for_inference(network).training
        False
    """
    folded = copy_network(network).eval()
    for module in [] if network.is_own else list(folded.modules()):
        for name, child in list(module.named_children()):
            if isinstance(child, Normed):
                setattr(module, name, _ConvPerScale(child))
            elif type(child).__name__ in _POSITION_BIASES:
                setattr(module, name, _FixedBias(child.get_bias()))  # type: ignore[operator]
        if type(module) is nn.Sequential:
            _fold_sequence(module)
        for conv, name in _parts(module, _FEEDS):
            norm = getattr(module, name)
            # Squeeze-and-excitation may stand between MaxViT's second convolution and its norm.
            if _foldable(conv, norm) and not (name == "norm2" and module.se_early is not None):
                _absorb(conv, *_affine(norm))
                setattr(module, name, _after(norm))
        for layer, name in _parts(module, _LAYER_SCALES):
            if (gamma := getattr(getattr(module, name), "gamma", None)) is not None:
                _absorb(layer, gamma, torch.zeros_like(gamma))
                setattr(module, name, nn.Identity())
    return folded.eval().requires_grad_(False)


def _parts(
    module: nn.Module, table: dict[str, tuple[tuple[str, str], ...]]
) -> Iterator[tuple[nn.Module, str]]:
    for first, second in table.get(f"{type(module).__module__}.{type(module).__name__}", ()):
        yield module.get_submodule(first), second


def _fold_sequence(layers: nn.Sequential) -> None:
    for place, conv in enumerate(layers):
        second, third = [*list(layers)[place + 1 : place + 3], nn.Identity(), nn.Identity()][:2]
        if _foldable(conv, second):
            _absorb(conv, *_affine(second))
            layers[place + 1] = _after(second)
        elif type(second) is nn.ReLU and _foldable(conv, third):
            scale, shift = _affine(third)
            _absorb(conv, scale, shift)
            layers[place + 1], layers[place + 2] = _Bound(scale, shift), _after(third)


def _foldable(conv: nn.Module, norm: nn.Module) -> bool:
    return (
        isinstance(conv, nn.Conv2d | nn.Conv3d)
        and isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d)
        and norm.running_var is not None
    )


def _after(norm: nn.Module) -> nn.Module:
    """The activation that timm's batch norms carry with them."""
    return getattr(norm, "act", nn.Identity())


def _affine(norm: nn.Module, statistics: nn.Module | None = None) -> tuple[Tensor, Tensor]:
    """The scale and shift that a batch norm applies in evaluation."""
    own, running = dict(norm.named_parameters()), dict((statistics or norm).named_buffers())
    scale = own.get("weight", 1) * (running["running_var"] + vars(norm)["eps"]).rsqrt()
    return scale, own.get("bias", 0) - running["running_mean"] * scale


def _absorb(layer: nn.Module, scale: Tensor, shift: Tensor) -> None:
    """Make a convolution or linear layer give scale × its output + shift."""
    own = dict(layer.named_parameters())
    own["weight"].mul_(scale.view(-1, *[1] * (own["weight"].ndim - 1)))
    layer.bias = nn.Parameter(own.get("bias", 0) * scale + shift)


class _Bound(nn.Module):
    """What is left of ReLU and then batch norm, once the convolution before has absorbed the norm.

    s · relu(z) + t is sz + t, kept above t if s is positive and below t if not. Folding the norm
    into the next convolution instead would be wrong at the borders, where that one pads zeros.
    """

    low: Tensor
    high: Tensor

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.register_buffer("low", shift.where(scale >= 0, -torch.inf)[:, None, None])
        self.register_buffer("high", shift.where(scale < 0, torch.inf)[:, None, None])
        self.capped = bool((scale < 0).any())

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps.clamp_min_(self.low.to(maps.dtype))
        return maps.clamp_max_(self.high.to(maps.dtype)) if self.capped else maps


class _ConvPerScale(nn.Module):
    """A folded `Normed`: one convolution for each scale, with that scale's batch norm in it."""

    def __init__(self, normed: Normed) -> None:
        super().__init__()
        self.convs = nn.ModuleList()
        for statistics in filter(None, (normed.norm, normed.second_scale)):
            conv = copy.deepcopy(normed.conv)
            _absorb(conv, *_affine(normed.norm, statistics))
            self.convs.append(_transposed(conv) if isinstance(conv, DoublingConv) else conv)

    def forward(self, maps: Tensor, scale: int) -> Tensor:
        return self.convs[scale % len(self.convs)](maps)


def _transposed(conv: DoublingConv) -> nn.ConvTranspose2d:
    merged = nn.ConvTranspose2d(conv.in_channels, conv.out_channels, 4, 2, 1, device="meta")
    merged.weight, merged.bias = nn.Parameter(conv.merged_taps().contiguous()), conv.bias
    return merged


class _FixedBias(nn.Module):
    """A relative position bias as a table, with the two methods that timm's attention calls."""

    table: Tensor

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        # Flat, so that converting the network to channels-last leaves its layout alone.
        self.register_buffer("table", table.flatten())
        self.shape = table.shape

    def get_bias(self) -> Tensor:
        return self.table.view(self.shape)

    def forward(self, attention: Tensor, shared_rel_pos: Tensor | None = None) -> Tensor:
        return attention + self.get_bias()
