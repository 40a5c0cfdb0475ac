"""Hierarchical backbones from timm, and their pretrained weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.layers import SEModule
from timm.models.maxxvit import (
    ConvNeXtBlock,
    MaxxVit,
    MaxxVitCfg,
    MaxxVitConvCfg,
    MaxxVitTransformerCfg,
)
from torch import Tensor, nn

from lamina.core.errors import LaminaError
from lamina.networks.depthwise import Depthwise

MINI = "mini"
STRIDES = (32, 16, 8, 4)
# The paper's backbones: one with 7×7 windows for 224 px, and one with 8×8 windows for 256 px.
PUBLISHED = {
    "small": ("maxvit_rmlp_small_rw_224.sw_in1k", "maxxvit_rmlp_small_rw_256.sw_in1k"),
    "tiny": ("maxvit_tiny_rw_224.sw_in1k", "maxvit_rmlp_tiny_rw_256.sw_in1k"),
}
_OTHERWISE = (
    "Give a safetensors file of them in the network option `weights`, or start from random "
    "weights with `pretrained=False`."
)


class Backbone(nn.Module):
    """Turns three-channel images of side `size` into four maps, at strides 32, 16, 8 and 4.

    The backbone "mini" gives them at strides 16, 8, 4 and 2, and has no pretrained weights.
    """

    def __init__(self, name: str, size: int, pretrained: bool, weights: Path | None) -> None:
        super().__init__()
        if name in PUBLISHED:
            name = PUBLISHED[name][size != 224]
        mini = name == MINI
        strides = [stride // 2 for stride in STRIDES] if mini else STRIDES
        self.body = mini_maxvit(size) if mini else _from_timm(name, size, pretrained, weights)
        if isinstance(self.body, MaxxVit):
            self.body.add_module("head", nn.Identity())
            _quicken_depthwise(self.body)
            _quicken_excitation(self.body)
            found = self.body.feature_info
        else:
            found = self.body.feature_info.get_dicts()
        places = {entry["reduction"]: place for place, entry in enumerate(found)}
        if not set(strides) <= set(places):
            raise LaminaError(
                f"The backbone {name} gives maps at strides {sorted(places)}. Choose one with "
                "strides 4, 8, 16 and 32, such as resnet18."
            )
        self.places = [places[stride] for stride in strides]
        self.widths = [found[place]["num_chs"] for place in self.places]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps: Any
        if isinstance(self.body, MaxxVit):
            maps = self.body.forward_intermediates(images, norm=True, intermediates_only=True)
        else:
            maps = self.body(images)
            if getattr(self.body, "output_fmt", None) == "NHWC":
                maps = [features.permute(0, 3, 1, 2) for features in maps]
        return [maps[place] for place in self.places]


def mini_maxvit(size: int) -> MaxxVit:
    """A MaxViT (Tu et al., 2022) small enough to train from random weights on a CPU.

    It has one block at each of three stages, and its stem's output is the finest of its four maps.
    On an image of half the side, its maps and attention windows have the full MaxViT's sizes.
    """
    config = MaxxVitCfg(
        stem_width=(16, 16),
        embed_dim=(32, 64, 96),
        depths=(1, 1, 1),
        block_type=("M", "M", "M"),  # MBConv, then window attention, then grid attention
        conv_cfg=MaxxVitConvCfg(expand_ratio=2, expand_output=False, act_layer="relu"),
        transformer_cfg=MaxxVitTransformerCfg(
            expand_ratio=2, expand_first=False, partition_ratio=16
        ),
    )
    return MaxxVit(config, img_size=size, num_classes=0)


def _from_timm(name: str, size: int, pretrained: bool, weights: Path | None) -> Any:
    card = _card(name)
    settings: dict[str, Any] = {"img_size": size} if card.fixed_input_size else {}
    # timm's features_only would leave out MaxViT's final norm, which the paper keeps.
    if timm.models.model_entrypoint(card.architecture).__module__ != MaxxVit.__module__:
        settings["features_only"] = True
    if pretrained:
        return _pretrained(name, weights or download(name), settings)
    return _create(name, settings)


def resnet_weights(name: str, channels: int, stages: int, file: Path | None) -> dict[str, Tensor]:
    """The pretrained weights of a ResNet's first `stages` maps, from stride 2 on."""
    settings = {"features_only": True, "out_indices": tuple(range(stages))}
    weights = _pretrained(name, file or download(name), settings).state_dict()
    if channels != 3:  # each channel starts as its share of a grey picture
        grey = weights["conv1.weight"].sum(1, keepdim=True)
        weights["conv1.weight"] = grey.repeat(1, channels, 1, 1) / channels
    return dict(weights)


def _quicken_depthwise(body: nn.Module) -> None:
    """Give the 7×7 filters of MaxxViT's ConvNeXt blocks the quicker backward pass."""
    for block in [module for module in body.modules() if isinstance(module, ConvNeXtBlock)]:
        conv = block.conv_dw
        if (
            conv.stride == (1, 1)
            and conv.in_channels == conv.out_channels
            and conv.bias is not None
        ):
            block.conv_dw = Depthwise(conv.in_channels, *conv.kernel_size)
            block.conv_dw.weight, block.conv_dw.bias = conv.weight, conv.bias


class Excitation(SEModule):
    """timm's squeeze-and-excitation, with a gradient that stays channels-last.

    That of `x.mean((2, 3))` has its channels first, and adding maps of two memory orders is slow.
    """

    def forward(self, x: Tensor) -> Tensor:
        squeezed = self.fc1(x.permute(0, 2, 3, 1).mean((1, 2))[:, :, None, None])
        return x * self.gate(self.fc2(self.act(self.bn(squeezed))))


def _quicken_excitation(body: nn.Module) -> None:
    for module in body.modules():
        if type(module) is SEModule and not module.add_maxpool:
            module.__class__ = Excitation


def _card(name: str) -> Any:
    """timm's record of a model. Names such as "hf-hub:…" are not in it, so none is fetched."""
    try:
        card = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:
        card = None
    if card is None:
        raise LaminaError(
            f"There is no backbone {name!r}. Choose small, tiny, mini, or a name from "
            "timm.list_models(), such as resnet18."
        )
    return card


def _create(name: str, settings: Mapping[str, Any]) -> Any:
    try:
        return timm.create_model(name, pretrained=False, **settings)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise LaminaError(
            f"timm cannot build {name} as a backbone ({error}). Choose a hierarchical model, "
            "such as resnet18."
        ) from None


def download(name: str) -> Path:
    """The safetensors file of a timm model's weights. timm itself would fall back on a pickle."""
    from huggingface_hub import hf_hub_download

    if not (repository := _card(name).hf_hub_id):
        raise LaminaError(f"The Hugging Face hub has no weights for {name}. {_OTHERWISE}")
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The hub's HTTP client, and so its errors, vary with its version.
        raise LaminaError(
            f"The pretrained weights {repository} could not be downloaded from the Hugging Face "
            f"hub ({type(error).__name__}). {_OTHERWISE}"
        ) from None


def _pretrained(name: str, path: Path, settings: Mapping[str, Any]) -> Any:
    try:
        state = load_file(path)
    except (OSError, SafetensorError) as error:
        raise LaminaError(
            f"{path} cannot be read as the weights of {name} ({error}). {_OTHERWISE}"
        ) from None
    mismatch = LaminaError(f"{path} does not hold the weights of {name}. {_OTHERWISE}")
    if not state:
        raise mismatch
    source = {"state_dict": state, "custom_load": False}
    try:
        body = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **settings)
    except (RuntimeError, KeyError, AttributeError):
        raise mismatch from None
    # Some families load leniently, and would stay random in silence. Names cannot show it, since
    # timm renames tensors as it loads them.
    filters = [parameter for parameter in body.parameters() if parameter.ndim == 4]
    for ours in filters[:1] + filters[-1:]:
        if not any(ours.flatten().equal(t.flatten().to(ours.dtype)) for t in state.values()):
            raise mismatch
    return body
