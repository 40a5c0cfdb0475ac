"""The networks by name. Reading the table loads neither torch nor timm."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from lamina.errors import LaminaError

if TYPE_CHECKING:
    from lamina.networks.base import Network


@dataclass(frozen=True)
class Entry:
    """A name's class, the options that the name stands for, and its size.

    `parameters` counts the network with 9 classes and 1 channel; a test holds it to the code.
    `batch_factor` enlarges prediction batches on a CPU: weights that outgrow its cache anyway are
    better read once for more slices.
    """

    home: str
    parameters: int
    summary: str
    options: Mapping[str, object] = field(default_factory=dict)
    batch_factor: int = 1


NETWORKS: Mapping[str, Entry] = MappingProxyType(
    {
        "merit-cascaded": Entry(
            "merit.network.Merit",
            147_859_956,
            "MERIT: a MaxViT at 256 px guides one at 224 px; CASCADE decoder",
            batch_factor=4,
        ),
        "merit-parallel": Entry(
            "merit.network.Merit",
            147_859_859,
            "MERIT: MaxViTs at 256 and 224 px side by side; CASCADE decoder",
            {"cascaded": False},
            batch_factor=4,
        ),
        "merit-cascaded-tiny": Entry(
            "merit.network.Merit",
            65_405_100,
            "merit-cascaded on tiny backbones",
            {"backbone": "tiny"},
            batch_factor=4,
        ),
        "merit-parallel-tiny": Entry(
            "merit.network.Merit",
            65_405_035,
            "merit-parallel on tiny backbones",
            {"backbone": "tiny", "cascaded": False},
            batch_factor=4,
        ),
        "maxvit": Entry(
            "merit.network.Merit",
            65_254_524,
            "One MaxViT at 256 px, with heads on its four maps",
            {"sizes": (256,), "decoder": "none"},
            batch_factor=4,
        ),
        "maxvit-cascade": Entry(
            "merit.network.Merit",
            83_733_815,
            "One MaxViT at 256 px; CASCADE decoder",
            {"sizes": (256,)},
            batch_factor=4,
        ),
        "lightreseg": Entry(
            "lightreseg.network.LightReSeg",
            3_306_955,
            "LightReSeg: a light U shape with a transformer, for retinal layers; any size",
        ),
        "unet": Entry("unet.UNet", 5_394_313, "A residual U-Net, the default; any size"),
    }
)


def create_network(
    name: str, classes: int, channels: int = 1, pretrained: bool = True, **options: Any
) -> "Network":
    """Build a network. By name alone, it is the published architecture.

    `options` are JSON values; docs/networks.md lists them. `pretrained` concerns only networks
    with a backbone. When it is False, nothing is downloaded or read.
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
