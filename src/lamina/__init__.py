"""Segment CT, MR and OCT scans. Names load on first use, so that torch loads only when needed."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from lamina.core import __version__ as __version__

if TYPE_CHECKING:
    from lamina.cohort import open_cohort
    from lamina.cohort.opening import check
    from lamina.core.errors import Finding, LaminaError, LaminaWarning
    from lamina.core.geometry import Geometry
    from lamina.core.scan import LabelMap, Scan
    from lamina.formats import as_mask, as_scan, read_mask, read_scan
    from lamina.losses import MutationLoss
    from lamina.measures import measure
    from lamina.model import load_model
    from lamina.networks import create_network
    from lamina.outlining import outline
    from lamina.prediction import predict
    from lamina.scoring import compare, evaluate
    from lamina.studies import study
    from lamina.training import Patches, train

__all__ = [
    "Finding",
    "Geometry",
    "LabelMap",
    "LaminaError",
    "LaminaWarning",
    "MutationLoss",
    "Patches",
    "Scan",
    "as_mask",
    "as_scan",
    "check",
    "compare",
    "create_network",
    "evaluate",
    "load_model",
    "measure",
    "open_cohort",
    "outline",
    "predict",
    "read_mask",
    "read_scan",
    "study",
    "train",
]

_HOMES = {
    "core.errors": ("Finding", "LaminaError", "LaminaWarning"),
    "core.geometry": ("Geometry",),
    "formats": ("LabelMap", "Scan", "as_mask", "as_scan", "read_mask", "read_scan"),
    "cohort.opening": ("check",),
    "cohort": ("open_cohort",),
    "scoring": ("compare", "evaluate"),
    "measures": ("measure",),
    "networks": ("create_network",),
    "losses": ("MutationLoss",),
    "model": ("load_model",),
    "prediction": ("predict",),
    "training": ("Patches", "train"),
    "studies": ("study",),
    "outlining": ("outline",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"lamina.{module}"), name)
    if name.isidentifier() and not name.startswith("_") and find_spec(f"lamina.{name}"):
        return import_module(f"lamina.{name}")
    raise AttributeError(f"module 'lamina' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
