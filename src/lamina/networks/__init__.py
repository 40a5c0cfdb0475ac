"""The networks. torch loads when one is built, and timm only for those with a backbone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lamina.networks.table import (
    NETWORKS,
    NetworkChoice,
    check_network,
    create_network,
    entry_of,
    is_own,
    name_of,
    rebuild_network,
)

if TYPE_CHECKING:
    from lamina.networks.cascade import Cascade
    from lamina.networks.folding import fold_for_inference
    from lamina.networks.maa import MAA

__all__ = [
    "MAA",
    "NETWORKS",
    "Cascade",
    "NetworkChoice",
    "check_network",
    "create_network",
    "entry_of",
    "fold_for_inference",
    "is_own",
    "name_of",
    "rebuild_network",
]

_NEEDING_TORCH = {"Cascade": "cascade", "MAA": "maa", "fold_for_inference": "folding"}


def __getattr__(name: str) -> Any:
    if name not in _NEEDING_TORCH:
        raise AttributeError(f"module 'lamina.networks' has no attribute {name!r}")
    return getattr(import_module(f"lamina.networks.{_NEEDING_TORCH[name]}"), name)
