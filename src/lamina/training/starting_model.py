"""The model that `init` names: its weights for new labels, and the score to beat."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from math import inf
from pathlib import Path

import torch
from torch import Tensor

from lamina.core.errors import LaminaError, warn
from lamina.core.files import write_text
from lamina.core.labels import LabelTable
from lamina.core.settings import Settings
from lamina.model.file import build_network, read_info, read_model, read_weights, write_model
from lamina.model.info import ModelInfo
from lamina.model.review import Profile
from lamina.networks import NetworkChoice
from lamina.networks.base import Network
from lamina.training.plan import Plan
from lamina.training.tuning import choose_decoding
from lamina.training.validation import Outcome, Record, ValidationSet, mean_dice

_SCORING_SHARE = 0.1  # of the run's time, at most
_NAME = "start"


def matching_labels(old: ModelInfo, new: ModelInfo) -> dict[int, int]:
    """The new value of each structure that both models have, by its old value."""

    def names(info: ModelInfo) -> dict[int, str]:
        values = (info.values[n] for n in info.foreground)
        return dict(zip(values, info.foreground_names, strict=True))

    return LabelTable(names(new), new.description.spellings).match(names(old))


def transferred(path: Path, info: ModelInfo, network: NetworkChoice | None = None) -> Network:
    """A network for `info` with the weights in `path`. Only labels that are new start afresh."""
    old_info, old_network = read_model(path, network=network)
    built = build_network(info, network=network)
    old, new = old_network.state_dict(), built.state_dict()
    # The axes that grow with one more class are those that run over the classes.
    with nullcontext() if built.is_own else torch.device("meta"):
        one_more = info.model_copy(update={"values": (*info.values, None)})
        larger = build_network(one_more, network=network).state_dict()
    kept = matching_labels(old_info, info)
    kept |= {v: v for n in old_info.background if (v := old_info.values[n]) in _backgrounds(info)}
    old_classes, classes = old_info.classes_of(tuple(kept)), info.classes_of(tuple(kept.values()))
    is_unchanged = old_classes == classes and len(kept) == len(info.values) == len(old_info.values)
    misfit = LaminaError(
        f"{path} does not fit the network that network_options describes. Leave those out."
    )
    if set(old) != set(new):
        raise misfit
    for name, tensor in new.items():
        axes = [n for n, side in enumerate(tensor.shape) if side != larger[name].shape[n]]
        if is_unchanged or not axes:
            if old[name].shape != tensor.shape:
                raise misfit
            tensor.copy_(old[name])
        elif all(tensor.shape[axis] == len(info.values) for axis in axes):
            tensor[_along(tensor, axes, classes)] = old[name][_along(tensor, axes, old_classes)]
    return built


def _backgrounds(info: ModelInfo) -> list[int]:
    return [info.values[n] for n in info.background]


def _along(tensor: Tensor, axes: Sequence[int], classes: Sequence[int]) -> tuple[Tensor, ...]:
    """An index that takes `classes` along `axes`, and everything along the other axes."""
    sides = enumerate(tensor.shape)
    taken = [torch.tensor(classes if n in axes else range(side)).long() for n, side in sides]
    return torch.meshgrid(*taken, indexing="ij")


class _StoredScores(Settings):
    """The file of the starting model's scores."""

    records: list[Record]


@dataclass(frozen=True)
class StartingModel:
    """A copy of the starting model with its validation scores, kept in `folder` during a run.

    So a resumed run needs neither the original file nor a second scoring.
    """

    folder: Path

    @property
    def _model(self) -> Path:
        return self.folder / "starting-model"

    @property
    def _scores(self) -> Path:
        return self.folder / "starting-scores"

    def score(self, network: Network, plan: Plan, valid: ValidationSet) -> None:
        """Score `network`, which has taken no step yet, as the starting model's file would run."""
        info, processes = _as_it_was(plan), valid.processes
        if info is None:
            return
        deadline = valid.clock() + _SCORING_SHARE * 60 * (plan.minutes or inf)
        scorer = valid.scorer(network, {_NAME: info}, deadline)
        scored = _StoredScores(records=valid.gather(scorer.records(valid.dataset, valid.own_cases)))
        processes.first(lambda: write_model(self._model, info, network.state_dict()))
        processes.first(lambda: write_text(self._scores, scored.model_dump_json()))

    def forget(self) -> None:
        self._scores.unlink(missing_ok=True)

    def better_of(
        self,
        info: ModelInfo,
        weights: dict[str, Tensor],
        outcomes: Sequence[Outcome],
        profiles: Sequence[Profile],
    ) -> tuple[ModelInfo, dict[str, Tensor]]:
        """The fine-tuned model, or the starting one if that scores better than `outcomes`."""
        if not self._scores.exists():
            return info, weights
        after = {outcome.volume: outcome for outcome in outcomes}
        records = _StoredScores.model_validate_json(self._scores.read_bytes()).records
        records = [record for record in records if record[_NAME].volume in after]
        start = choose_decoding({_NAME: read_info(self._model)}, records, profiles, tune=False)
        tuned = mean_dice(after[r[_NAME].volume].scores(info) for r in records)
        if not (start.validation and info.validation and tuned is not None):
            warn("No validation scan was scored by both models, so fine-tuning may have done harm.")
            return info, weights
        both = {"starting": start.validation.dice, "tuned": tuned, "compared": len(records)}
        if info.validation.model_copy(update=both).kept == "starting":
            info, weights = start, read_weights(self._model)
        assert info.validation is not None
        validation = info.validation.model_copy(update=both)
        return info.model_copy(update={"validation": validation}), weights


def _as_it_was(plan: Plan) -> ModelInfo | None:
    """The starting model's preprocessing and decoding for this run's labels, if it has them all."""
    assert plan.request.init is not None
    old = read_info(Path(plan.request.init))
    new_value, info = matching_labels(old, plan.info), plan.info
    named = zip(info.foreground, info.foreground_names, strict=True)
    if new := [name for n, name in named if info.values[n] not in new_value.values()]:
        warn(
            f"{plan.request.init} knows no {new[0]} (only {', '.join(old.foreground_names)}), so "
            "the tuned model is not compared with it. If these are the same structures, give them "
            "those names in dataset.toml."
        )
        return None
    changes = {
        "largest_only": plan.info.decoding.largest_only,
        "min_component_size": _renumbered(old.decoding.min_component_size, new_value),
        "logit_bias": _renumbered(old.decoding.logit_bias, new_value),
    }
    decoding = old.decoding.model_copy(update=changes)
    if not plan.info.description.layers:
        decoding = decoding.model_copy(update={"layers": "free"})
    return plan.info.model_copy(update={"preprocessing": old.preprocessing, "decoding": decoding})


def _renumbered(by_label: Mapping[int, float], new: Mapping[int, int]) -> dict[int, float]:
    return {new[old]: each for old, each in by_label.items() if old in new}
