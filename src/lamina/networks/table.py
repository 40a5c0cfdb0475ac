"""The networks by name. Reading the table loads neither torch nor timm."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from lamina.core.errors import LaminaError
from lamina.networks import accounts, defaults

if TYPE_CHECKING:
    from lamina.networks.base import Network


@dataclass(frozen=True)
class Entry:
    """All that Lamina knows of a network by its name.

    Attributes:
        home: the module and class, below `lamina.networks`.
        parameters: its size with 9 classes and 1 channel; a test holds it to the code.
        summary: a line for `lamina networks`.
        options: those that the name stands for.
        batch_factor: enlarges prediction batches on a CPU. Weights that outgrow its cache anyway
            are better read once for more slices.
        settings: what it changes in the default recipe, given its options and a long run or not.
        account: its description in a methods paragraph, with what to cite.
        volumetric: whether it takes volumes rather than single slices.
    """

    home: str
    parameters: int
    summary: str
    options: Mapping[str, object] = field(default_factory=dict)
    batch_factor: int = 1
    settings: Callable[[defaults.Options, bool], dict[str, Any]] = lambda options, long_run: {}
    volumetric: bool = False
    account: Callable[[defaults.Options, bool], str] = lambda options, pretrained: "a network"


def _merit(parameters: int, summary: str, batch_factor: int = 4, **options: object) -> Entry:
    facts = parameters, summary, options, batch_factor, defaults.merit
    return Entry("merit.network.Merit", *facts, account=accounts.merit)


_MINI: Mapping[str, Any] = {"backbone": "mini", "sizes": (128, 96), "batch_factor": 1}
NETWORKS: Mapping[str, Entry] = MappingProxyType(
    {
        "merit-cascaded": _merit(
            147_859_956, "MERIT: a MaxViT at 256 px guides one at 224 px; CASCADE decoder"
        ),
        "merit-parallel": _merit(
            147_859_859,
            "MERIT: MaxViTs at 256 and 224 px side by side; CASCADE decoder",
            cascaded=False,
        ),
        "merit-cascaded-tiny": _merit(
            65_405_100, "merit-cascaded on tiny backbones", backbone="tiny"
        ),
        "merit-parallel-tiny": _merit(
            65_405_035, "merit-parallel on tiny backbones", backbone="tiny", cascaded=False
        ),
        "merit-cascaded-mini": _merit(
            941_628, "merit-cascaded for a CPU, with no download", **_MINI
        ),
        "merit-parallel-mini": _merit(
            941_611, "merit-parallel for a CPU, with no download", cascaded=False, **_MINI
        ),
        "maxvit": _merit(
            65_254_524,
            "One MaxViT at 256 px, with heads on its four maps",
            sizes=(256,),
            decoder="none",
        ),
        "maxvit-cascade": _merit(83_733_815, "One MaxViT at 256 px; CASCADE decoder", sizes=(256,)),
        "lightreseg": Entry(
            "lightreseg.network.LightReSeg",
            3_306_955,
            "LightReSeg: a light U shape with a transformer, for retinal layers; any size",
            settings=defaults.lightreseg,
            account=accounts.lightreseg,
        ),
        "unet": Entry(
            "unet.UNet",
            5_394_313,
            "A residual U-Net for slices; any size",
            settings=defaults.unet,
            account=accounts.unet,
        ),
        "unet-3d": Entry(
            "unet_3d.UNet3d",
            3_200_169,
            "A residual U-Net for volumes, with kernels that follow the spacing; any size",
            settings=defaults.unet_3d,
            account=accounts.unet_3d,
            volumetric=True,
        ),
    }
)


def create_network(
    name: str, classes: int, channels: int = 1, pretrained: bool = True, **options: Any
) -> "Network":
    """Build a network. By name alone, it is the published architecture.

    Args:
        name: one of `NETWORKS`, as `lamina networks` lists them.
        classes: the number of labels, background included.
        channels: the number of channels in an image.
        pretrained: whether a backbone starts from ImageNet weights. If False, nothing is
            downloaded or read.
        **options: JSON values; docs/networks.md lists them.

    Example:
        >>> import torch
        >>> network = lamina.create_network("lightreseg", classes=9)
        >>> network(torch.zeros(1, 1, 40, 60))[-1].shape
        torch.Size([1, 9, 40, 60])
    """
    if name not in NETWORKS:
        raise LaminaError(f"There is no network {name!r}. Choose one of {', '.join(NETWORKS)}.")
    for what, count in (("classes", classes), ("channels", channels)):
        if count < 1:
            raise LaminaError(f"{name} was given {what}={count}. It needs at least 1.")
    entry = NETWORKS[name]
    module, _, attribute = entry.home.rpartition(".")
    build = getattr(import_module(f"lamina.networks.{module}"), attribute)
    accepted = inspect.signature(build, eval_str=True).parameters
    checked = _checked(name, accepted, {**entry.options, **options})
    if "pretrained" in accepted:
        checked["pretrained"] = pretrained
    return build(classes, channels, **checked)


def _checked(
    name: str, accepted: Mapping[str, inspect.Parameter], options: Mapping[str, object]
) -> dict[str, object]:
    """Hold each option to its annotation in the network's constructor."""
    from pydantic import TypeAdapter, ValidationError

    known = [key for key in accepted if key not in ("classes", "channels", "pretrained")]
    checked = {}
    for key, value in options.items():
        if key not in known:
            raise LaminaError(f"{name} has no option {key!r}. Its options are {', '.join(known)}.")
        try:
            checked[key] = TypeAdapter(accepted[key].annotation).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"]
            raise LaminaError(f"{name}'s option {key} cannot be {value!r}. {reason}.") from None
    return checked
