"""What each kind of network changes in the default recipe. docs/results.md gives the reasons.

Each function takes the options asked for and whether the run is long, and returns settings.
"""

from collections.abc import Mapping
from typing import Any

Options = Mapping[str, Any]


def unet(options: Options, long_run: bool) -> dict[str, Any]:
    if options.get("backbone"):
        widths = (32, 64, 64, 128, 256, 256) if long_run else (16, 32, 64, 128, 128)
    else:
        widths = (32, 64, 128, 256, 320) if long_run else (16, 32, 64, 96, 160)
    return {"network_options": {"widths": widths}}


def unet_3d(options: Options, long_run: bool) -> dict[str, Any]:
    widths = (32, 64, 128, 256, 320) if long_run else (16, 32, 64, 96, 160)
    return {"network_options": {"widths": widths}, "batch": 2}


def lightreseg(options: Options, long_run: bool) -> dict[str, Any]:
    """The published dropout and position embeddings suit whole B-scans, not patches."""
    changes = {"head": "plain", "dropout": 0.0, "position_embeddings": False, "maa_form": "mean"}
    return {"network_options": changes}


def merit(options: Options, long_run: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if len(options.get("sizes", (256, 224))) == 2:
        settings["network_options"] = {"per_scale_statistics": True}
    if options.get("backbone", "small") in ("small", "tiny"):
        # Large pretrained weights want small steps, and Muon's would outlast the batch itself.
        return settings | {"optimiser": "adamw", "learning_rate": 3e-4, "batch": 2}
    return settings | {"batch": 4}
