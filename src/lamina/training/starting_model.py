"""The model that a run starts from, scored on the run's own cases, and kept if it stays better."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path
from time import monotonic

from torch import Tensor

from lamina.core.errors import warn
from lamina.core.files import write_text
from lamina.core.labels import name_key
from lamina.core.settings import Settings
from lamina.datasets import Case, Dataset
from lamina.model.file import read_info, read_weights, write_model
from lamina.model.info import ModelInfo
from lamina.model.review.evidence import Profile
from lamina.training import tuning
from lamina.training.learner import Learner
from lamina.training.plan import Plan
from lamina.training.trials import Outcome, Record, Trials
from lamina.training.validation import mean_dice

_SCORING_SHARE = 0.1  # of the run's time, at most
_NAME = "start"


class _Scored(Settings):
    records: list[Record]


@dataclass(frozen=True)
class StartingModel:
    """Its files lie in `folder`, so that a resumed run needs neither it nor a second scoring."""

    folder: Path

    @property
    def _model(self) -> Path:
        return self.folder / "starting-model"

    @property
    def _scores(self) -> Path:
        return self.folder / "starting-scores"

    def score(self, learner: Learner, dataset: Dataset, valid: Sequence[Case]) -> None:
        """Score the learner's network, which has taken no step yet, as its own file would run."""
        plan, processes = learner.plan, learner.processes
        info = _as_it_was(plan)
        if info is None:
            return
        deadline = monotonic() + _SCORING_SHARE * 60 * (plan.minutes or inf)
        trials = Trials(learner.engine(), {_NAME: info}, learner.hardware, deadline)
        own = list(trials.run(dataset, processes.share(valid)))
        scored = _Scored(records=[record for part in processes.gather(own) for record in part])
        processes.first(lambda: write_model(self._model, info, learner.network.state_dict()))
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
        """The tuned model with its `outcomes`, or else the starting one; with both their scores."""
        if not self._scores.exists():
            return info, weights
        after = {outcome["volume"]: outcome for outcome in outcomes}
        records = _Scored.model_validate_json(self._scores.read_bytes()).records
        records = [record for record in records if record[_NAME]["volume"] in after]
        start = tuning.choose({_NAME: read_info(self._model)}, records, profiles, tune=False)
        tuned = mean_dice(tuning.final_scores(info, after[r[_NAME]["volume"]]) for r in records)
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
    """The starting model's view and decoding, for this run's labels, if it knows them all."""
    assert plan.request.init is not None
    old = read_info(Path(plan.request.init))
    known = {name_key(name) for name in old.foreground_names}
    if new := [name for name in plan.info.foreground_names if name_key(name) not in known]:
        warn(
            f"{plan.request.init} knows no {new[0]} (only {', '.join(old.foreground_names)}), so "
            "the tuned model is not compared with it. If these are the same structures, give them "
            "those names in dataset.toml."
        )
        return None
    values = {name_key(plan.info.description.name_of(v)): v for v in plan.info.structures}
    new_value = {v: values.get(name_key(old.description.name_of(v))) for v in old.values}
    changes = {
        "largest_only": plan.info.decoding.largest_only,
        "least_piece": _renumbered(old.decoding.least_piece, new_value),
        "favour": _renumbered(old.decoding.favour, new_value),
    }
    decoding = old.decoding.model_copy(update=changes)
    if not plan.info.description.layers:
        decoding = decoding.model_copy(update={"layers": "free"})
    return plan.info.model_copy(update={"preprocessing": old.preprocessing, "decoding": decoding})


def _renumbered(by_label: Mapping[int, float], new: Mapping[int, int | None]) -> dict[int, float]:
    return {label: each for old, each in by_label.items() if (label := new[old]) is not None}
