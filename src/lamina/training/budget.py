"""Dividing a run's minutes between steps and validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from time import monotonic

from lamina.errors import warn
from lamina.training import tuning
from lamina.training.data.cache import Cache, Volume
from lamina.training.learner import Learner
from lamina.training.loop import Timetable
from lamina.training.validation import seconds_per_pixel

_SELECTION_SHARE = 0.04
_TUNING_SHARE = 0.12
_MOST_CLOSING_SHARE = 0.3
_SAFETY = 1.25
_DECODING_SECONDS_PER_LOGIT = 2e-8
_SAVING_SECONDS_PER_PARAMETER = 6e-8
_FIXED_SECONDS = 3.0


@dataclass(frozen=True)
class Budget:
    """Tuning must end by `deadline`, and tries `flips` only if there is time for them."""

    timetable: Timetable
    flips: bool
    deadline: float


def allot(learner: Learner, cache: Cache, valid: Sequence[Volume], began: float) -> Budget:
    plan, processes = learner.plan, learner.processes
    recipe = plan.recipe
    if plan.minutes is None:
        rounds = min(recipe.validations or inf, plan.epochs or 1)
        return Budget(Timetable(began, None, int(rounds)), True, inf)

    whole = 60 * plan.minutes
    once, decoding = (
        max(costs) for costs in zip(*processes.gather(_costs(learner, cache, valid)), strict=True)
    )
    options = tuning.candidates(plan.info, recipe, flips=True)
    views = max(2 ** len(info.decoding.flips) for info in options.values())
    flips = views * once + len(options) * decoding < _TUNING_SHARE * whole
    tuning_seconds = (views if flips else 1) * once + len(
        tuning.candidates(plan.info, recipe, flips)
    ) * decoding
    rounds = int(min(recipe.validations or 20, _SELECTION_SHARE * whole / max(once, 1e-3)))
    rounds = rounds if rounds > 1 else 0  # a single round has nothing to choose between
    saving = _SAVING_SECONDS_PER_PARAMETER * sum(p.numel() for p in learner.parameters)
    closing = min(_SAFETY * (tuning_seconds + once * bool(rounds)), _MOST_CLOSING_SHARE * whole)
    stop = began + whole - closing - 2 * saving - _FIXED_SECONDS
    if stop < monotonic() and not learner.resumed:
        warn(f"Preparation used up the {plan.minutes:g} minutes, so the model is barely trained.")
    deadline = max(stop, monotonic()) + closing + saving + _FIXED_SECONDS / 2
    return Budget(Timetable(began, stop, rounds), flips, deadline)


def _costs(learner: Learner, cache: Cache, valid: Sequence[Volume]) -> tuple[float, float]:
    """Seconds for this member to run the network over its validation cases, and to decode them."""
    share, hardware = learner.processes.share(valid), learner.hardware
    if not share:
        return 0.0, 0.0
    engine = learner.engine()
    pixels = sum(volume.slices * volume.size[0] * volume.size[1] for volume in share)
    voxels = sum(volume.voxels for volume in share)
    logits = len(cache.info.values) if hardware.device.type == "cpu" else 1
    return (
        pixels * seconds_per_pixel(engine, cache, share[0], hardware.device),
        voxels * logits * _DECODING_SECONDS_PER_LOGIT,
    )
