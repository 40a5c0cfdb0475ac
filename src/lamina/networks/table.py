"""The networks by name: Lamina's own table, and a user's class as "module:Class".

Reading the table loads neither torch nor timm. A name that was read from a file never causes an
import: `rebuild_network` takes the class from its caller.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from lamina.core.errors import LaminaError
from lamina.networks import methods_text
from lamina.networks.methods_text import Options
from lamina.networks.methods_text import own as own_methods_text

if TYPE_CHECKING:
    from lamina.networks.base import Network

Factory = Callable[..., Any]
"""A class or function that takes (classes, channels, **options) and gives a torch module."""
NetworkChoice = str | Factory
"""A name in `NETWORKS`, a user's "module:Class", or that class itself."""


@dataclass(frozen=True)
class Entry:
    """A row of the table: what Lamina knows of a network without building it.

    Attributes:
        home: the module and class, below `lamina.networks`.
        parameters: its size with 9 classes and 1 channel; a test holds it to the code.
        summary: a line for `lamina networks`.
        options: those that the name stands for.
        batch_factor: multiplies the size of prediction batches on a CPU. Weights that are too
            large for its cache are better read once for more slices.
        settings: its changes to the default recipe, given its options and whether the run is long.
        methods_text: its description in a methods paragraph, with what to cite.
        volumetric: whether it takes volumes rather than single slices.
    """

    home: str
    parameters: int
    summary: str
    options: Mapping[str, object] = field(default_factory=dict)
    batch_factor: int = 1
    settings: Callable[[Options, bool], dict[str, Any]] = lambda options, long_run: {}
    volumetric: bool = False
    methods_text: Callable[[Options, bool], str] = own_methods_text


# What each kind of network changes in the default recipe. docs/results.md gives the reasons.


def _unet_settings(options: Options, long_run: bool) -> dict[str, Any]:
    if options.get("backbone"):
        widths = (32, 64, 64, 128, 256, 256) if long_run else (16, 32, 64, 128, 128)
    else:
        widths = (32, 64, 128, 256, 320) if long_run else (16, 32, 64, 96, 160)
    return {"network_options": {"widths": widths}}


def _unet_3d_settings(options: Options, long_run: bool) -> dict[str, Any]:
    widths = (32, 64, 128, 256, 320) if long_run else (16, 32, 64, 96, 160)
    return {"network_options": {"widths": widths}, "batch": 2}


def _lightreseg_settings(options: Options, long_run: bool) -> dict[str, Any]:
    """The published dropout and position embeddings suit whole B-scans, not patches."""
    changes = {"head": "plain", "dropout": 0.0, "position_embeddings": False, "maa_form": "mean"}
    return {"network_options": changes}


def _merit_settings(options: Options, long_run: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if len(options.get("sizes", (256, 224))) == 2:
        settings["network_options"] = {"per_scale_statistics": True}
    if options.get("backbone", "small") in ("small", "tiny"):
        # Large pretrained weights want small steps, and Muon's would outlast the batch itself.
        return settings | {"optimiser": "adamw", "learning_rate": 3e-4, "batch": 2}
    return settings | {"batch": 4}


def _merit(parameters: int, summary: str, batch_factor: int = 4, **options: object) -> Entry:
    facts = parameters, summary, options, batch_factor, _merit_settings
    return Entry("merit.Merit", *facts, methods_text=methods_text.merit)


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
            "lightreseg.LightReSeg",
            3_306_955,
            "LightReSeg: a light U shape with a transformer, for retinal layers; any size",
            settings=_lightreseg_settings,
            methods_text=methods_text.lightreseg,
        ),
        "unet": Entry(
            "unet.UNet",
            5_394_313,
            "A residual U-Net for slices; any size",
            settings=_unet_settings,
            methods_text=methods_text.unet,
        ),
        "unet-3d": Entry(
            "unet.UNet3d",
            3_200_169,
            "A residual U-Net for volumes, with kernels that follow the spacing; any size",
            settings=_unet_3d_settings,
            methods_text=methods_text.unet_3d,
            volumetric=True,
        ),
    }
)


_OWN = Entry("base.OwnNetwork", 0, "A user's own network")


def is_own(name: str) -> bool:
    """Whether `name` is a user's "module:Class" and not a name in the table."""
    return ":" in name


def name_of(network: NetworkChoice) -> str:
    """The name under which a plan and a model file record `network`."""
    if isinstance(network, str):
        return network
    if not (callable(network) and hasattr(network, "__qualname__")):
        raise LaminaError(
            f"network is an object of type {type(network).__name__}. Give a name, or the class "
            "or function that builds the network from (classes, channels). Its other arguments go "
            "in network_options."
        )
    return f"{network.__module__}:{network.__qualname__}"


def entry_of(name: str) -> Entry:
    """The table's row for `name`. A user's own network gets one that changes no default."""
    if name not in NETWORKS and not is_own(name):
        raise LaminaError(
            f"There is no network {name!r}. Choose one of {', '.join(NETWORKS)}, or name your own "
            "as module:Class."
        )
    return NETWORKS.get(name, _OWN)


def create_network(
    name: NetworkChoice, classes: int, channels: int = 1, pretrained: bool = True, **options: Any
) -> "Network":
    """Build a network. With no options, it is the published architecture.

    Args:
        name: One that `lamina networks` lists; or your own, as "module:Class" or as the class.
        classes: The number of labels, background included.
        channels: The number of channels in an image.
        pretrained: Whether a backbone starts from ImageNet weights. If False, nothing is
            downloaded or read.
        **options: JSON values; docs/networks.md lists them.

    Example:
        >>> import torch
        >>> network = lamina.create_network("lightreseg", classes=9)
        >>> network(torch.zeros(1, 1, 40, 60))[-1].shape
        torch.Size([1, 9, 40, 60])
    """
    title = name_of(name)
    entry = entry_of(title)
    for what, count in (("classes", classes), ("channels", channels)):
        if count < 1:
            raise LaminaError(f"{title} was given {what}={count}. It needs at least 1.")
    if is_own(title):
        return _create_own(factory_of(name), title, classes, channels, pretrained, options)
    module, _, attribute = entry.home.rpartition(".")
    build = getattr(import_module(f"lamina.networks.{module}"), attribute)
    accepted = inspect.signature(build, eval_str=True).parameters
    checked = _checked(title, accepted, {**entry.options, **options})
    if "pretrained" in accepted:
        checked["pretrained"] = pretrained
    return build(classes, channels, **checked)


def rebuild_network(
    recorded: str,
    network: NetworkChoice | None,
    classes: int,
    channels: int = 1,
    pretrained: bool = False,
    **options: Any,
) -> "Network":
    """Build the network whose name a file has `recorded`. If it is a user's, it is `network`."""
    check_network(recorded, network, "The model")
    chosen = network if network is not None and is_own(recorded) else recorded
    return create_network(chosen, classes, channels, pretrained, **options)


def check_network(recorded: str, network: NetworkChoice | None, source: object) -> None:
    """Refuse a `source` that records a user's network, unless the caller named that `network`."""
    if not is_own(recorded):
        return
    if network is None:
        raise LaminaError(
            f"{source} needs the network {recorded}, and Lamina imports no code that a file names. "
            f'If you trust that code, name it yourself with `network="{recorded}"`.'
        )
    asked = name_of(network)
    if asked != recorded and not (is_own(asked) and _is_same(recorded, factory_of(network))):
        raise LaminaError(
            f"{source} was trained with the network {recorded}, not {asked}. Name that one with "
            "`network=`."
        )


def _is_same(recorded: str, factory: Factory) -> bool:
    """Whether `recorded` is another name of `factory`. A class may move out of a notebook."""
    (module, _, name), (home, _, own) = recorded.partition(":"), name_of(factory).partition(":")
    if name == own and (
        module.split(".")[-1] == home.split(".")[-1] or "__main__" in (module, home)
    ):
        return True
    # Only a module that is already loaded is looked at, and `vars` runs none of its code.
    return module in sys.modules and vars(sys.modules[module]).get(name) is factory


def factory_of(network: NetworkChoice, *folders: Path) -> Factory:
    """Import a user's "module:Class", also from the working folder or from `folders`."""
    if not isinstance(network, str):
        return network
    module, _, attribute = network.partition(":")
    if not all(part.isidentifier() for part in f"{module}.{attribute}".split(".")) or (
        module.endswith(".py")
    ):
        raise LaminaError(
            f"{network} is not of the form module:Class. For the class Net in mynets.py, write "
            "mynets:Net, and run Lamina in that file's folder."
        )
    places = (str(folder.resolve()) for folder in (*folders, Path()))
    sys.path += [place for place in places if place not in sys.path]
    invalidate_caches()  # the file may be newer than Python's listing of its folder
    try:
        found: Any = import_module(module)
        for part in attribute.split("."):
            found = getattr(found, part)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise LaminaError(
            f"The network {network} cannot be imported: {error}. Lamina looks in the working "
            "folder and on Python's path."
        ) from error
    if not callable(found):
        raise LaminaError(f"{network} is no class or function. Name one that builds a network.")
    return found


def _create_own(
    factory: Factory, name: str, classes: int, channels: int, pretrained: bool, options: Options
) -> "Network":
    from torch import nn

    from lamina.networks.base import OwnNetwork

    if isinstance(factory, nn.Module):
        raise LaminaError(f"{name} is a network that is already built. Name its class.")
    signature = inspect.signature(factory)
    if "pretrained" in signature.parameters:
        options = {**options, "pretrained": pretrained}
    call = ", ".join(["classes", "channels", *(f"{key}=…" for key in options)])
    try:
        signature.bind(classes, channels, **options)
    except TypeError as error:
        raise LaminaError(
            f"{name} cannot be called with ({call}): {error}. Write a class or function that "
            "takes those, and name that."
        ) from None
    module = factory(classes, channels, **options)
    if not isinstance(module, nn.Module):
        raise LaminaError(f"{name}({call}) gives a {type(module).__name__}, not a torch module.")
    return OwnNetwork(module, name, classes)


def _checked(
    name: str, accepted: Mapping[str, inspect.Parameter], options: Mapping[str, object]
) -> dict[str, object]:
    """Validate each option against its annotation in the network's constructor."""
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
