"""Opening the run folders of earlier releases, so that the rest knows only today's format."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

_DROPPED_SETTINGS = ("learned_weights",)  # a run that had it goes on with equal weights
_DROPPED_STATE = ("objective/loss.preferences",)


def upgrade_config(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _DROPPED_SETTINGS}


def upgrade_plan(values: Mapping[str, Any]) -> dict[str, Any]:
    """The content of a `plan.json` or a `folds.json`. What is damaged is left to be refused."""
    upgraded = dict(values)
    if isinstance(recipe := values.get("recipe"), dict):
        upgraded["recipe"] = upgrade_config(recipe)
    if isinstance(request := values.get("request"), dict) and isinstance(
        request.get("config"), dict
    ):
        upgraded["request"] = request | {"config": upgrade_config(request["config"])}
    return upgraded


def upgrade_checkpoint(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key: tensor for key, tensor in state.items() if key not in _DROPPED_STATE}


def upgrade_pseudo_labels(values: Mapping[str, Any]) -> dict[str, Any]:
    return {("predicted" if key == "guessed" else key): value for key, value in values.items()}
