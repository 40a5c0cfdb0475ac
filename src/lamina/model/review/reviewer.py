"""The review score: which masks a person should look at first, and why."""

from collections.abc import Sequence
from statistics import fmean
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from lamina.core.settings import Settings
from lamina.model.review.evidence import QUANTILES, TEXTURE_SCALES, Evidence, Profile

# For 1, doubt, disagreement, disorder and odd anatomy. A few cases only nudge these weights.
PRIOR_WEIGHTS = (0.0, 1.0, 0.5, 0.5, 0.005)
_TYPICAL_TERMS = (1.0, 0.03, 0.02, 0.02, 1.0)
_PRIOR_CASES = 5
_LEAST_SPREAD = {"appearance": 0.08, "sizes": 0.2, "pieces": 0.35}
_ODD = 3.0  # spreads from the training mean
_MARGIN = 1.2  # beyond the training scans' own distances, since new patients lie further out
_USUALLY_PRESENT = 0.95
_GENERAL = len(TEXTURE_SCALES) + len(QUANTILES)


class Review(NamedTuple):
    """`score` runs from 0 to 1: the expected loss of Dice, raised for an unfamiliar scan."""

    score: float
    reasons: tuple[str, ...]
    evidence: Evidence


class Norm(Settings):
    """One number over the training cases, and the share of them that had it."""

    mean: float
    spread: Annotated[float, Field(gt=0)]
    present: float

    @classmethod
    def of(cls, values: Sequence[float | None], least_spread: float) -> Self:
        found = [value for value in values if value is not None]
        spread = np.hypot(np.std(found), least_spread) if found else 1e3
        return cls(mean=fmean(found or [0]), spread=spread, present=len(found) / len(values))

    def z(self, value: float | None) -> float:
        return 0.0 if value is None else (value - self.mean) / self.spread


class Reviewer(Settings):
    """Norms from the training masks; weights and usual levels from the validation cases."""

    appearance: tuple[Norm, ...]
    sizes: tuple[Norm, ...]
    pieces: tuple[Norm, ...]
    familiar_distance: Annotated[float, Field(gt=0)] = _ODD
    weights: tuple[float, float, float, float, float] = PRIOR_WEIGHTS
    usual_doubt: tuple[Norm, ...] = ()
    usual_disagreement: Norm | None = None

    @model_validator(mode="after")
    def _one_norm_per_label(self) -> Self:
        labels = len(self.sizes)
        counts = len(self.pieces), len(self.appearance) - _GENERAL, len(self.usual_doubt) or labels
        if set(counts) != {labels}:
            raise ValueError("needs one norm of each kind for each label")
        return self

    @classmethod
    def fit(
        cls, training: Sequence[Profile], validation: Sequence[Evidence], errors: Sequence[float]
    ) -> Self:
        """`errors` are the validation cases' true losses of Dice."""
        start = cls(
            appearance=_norms([p.appearance for p in training], _LEAST_SPREAD["appearance"]),
            sizes=_norms([p.sizes for p in training], _LEAST_SPREAD["sizes"]),
            pieces=_norms([_log_pieces(p) for p in training], _LEAST_SPREAD["pieces"]),
        )
        limit = float(np.quantile([start._distance(profile) for profile in training], 0.98))
        start = start.model_copy(update={"familiar_distance": max(_MARGIN * limit, _ODD)})
        return start.calibrated(validation, errors) if validation else start

    def calibrated(self, validation: Sequence[Evidence], errors: Sequence[float]) -> Self:
        """With the weights and usual levels of these cases, in place of any earlier ones."""
        from scipy.optimize import nnls

        pull = np.sqrt(_PRIOR_CASES) * np.diag([0.0, *_TYPICAL_TERMS[1:]])
        terms = np.vstack([[self._terms(evidence) for evidence in validation], pull])
        weights, _ = nnls(terms, np.concatenate([errors, pull @ PRIOR_WEIGHTS]))
        fitted = {
            "weights": tuple(weights.tolist()),
            "usual_doubt": _norms([evidence.doubt for evidence in validation], 0.005),
            "usual_disagreement": Norm.of([e.disagreement for e in validation], 0.003),
        }
        return self.model_copy(update=fitted)

    def review(self, evidence: Evidence, names: Sequence[str]) -> Review:
        error = float(np.clip(np.dot(self.weights, self._terms(evidence)), 0, 1))
        excess = max(0.0, self._distance(evidence.profile) / self.familiar_distance - 1)
        reasons = [
            *([self._strangeness(evidence.profile, names)] if excess else []),
            *self._anatomy(evidence.profile, names),
            *self._uncertainty(evidence, names),
        ]
        if all(size is None for size in evidence.profile.sizes):
            reasons = ["Nothing was segmented", *reasons]
        score = 1 - (1 - error) * float(np.exp(-excess))
        return Review(score, tuple(reasons) or ("Nothing unusual was found",), evidence)

    def _terms(self, evidence: Evidence) -> list[float]:
        profile = evidence.profile
        doubts = [
            1.0 if doubt is None else doubt
            for doubt, norm in zip(evidence.doubt, self.sizes, strict=True)
            if doubt is not None or norm.present >= _USUALLY_PRESENT
        ]
        sizes, pieces = _zs(self.sizes, profile.sizes), _zs(self.pieces, _log_pieces(profile))
        oddness = (np.maximum(np.abs(sizes), pieces) - 1.5).clip(0, 10).mean()
        return [
            1.0,
            float(np.mean(doubts or 0.5)),
            evidence.disagreement,
            evidence.disorder,
            oddness,
        ]

    def _distance(self, profile: Profile) -> float:
        """The root mean square of the three oddest traits of the scan's appearance."""
        return float(np.sqrt(np.sort(_zs(self.appearance, profile.appearance) ** 2)[-3:].mean()))

    def _strangeness(self, profile: Profile, names: Sequence[str]) -> str:
        zs = _zs(self.appearance, profile.appearance)
        trait = int(np.abs(zs).argmax())
        more = zs[trait] > 0
        if trait < len(TEXTURE_SCALES):
            how = "it is noisier" if more else "it is smoother"
        elif trait < _GENERAL:
            how = "its intensities are spread differently"
        else:
            how = f"{names[trait - _GENERAL]} is {'brighter' if more else 'darker'}"
        return f"The scan is unlike the training scans: {how}"

    def _anatomy(self, profile: Profile, names: Sequence[str]) -> list[str]:
        reasons = []
        sizes, pieces = _zs(self.sizes, profile.sizes), _zs(self.pieces, _log_pieces(profile))
        for n, name in enumerate(names):
            if profile.sizes[n] is None and self.sizes[n].present >= _USUALLY_PRESENT:
                reasons.append(f"No {name} was found, though nearly every training scan has it")
            elif abs(sizes[n]) > _ODD:
                reasons.append(f"{name} is unusually {'large' if sizes[n] > 0 else 'small'}")
            if pieces[n] > _ODD:
                reasons.append(f"The network drew {name} in {profile.pieces[n]} pieces")
        return reasons

    def _uncertainty(self, evidence: Evidence, names: Sequence[str]) -> list[str]:
        reasons = []
        if self.usual_doubt:
            unsure = np.flatnonzero(_zs(self.usual_doubt, evidence.doubt) > 1.5).tolist()
            if unsure:
                reasons.append(f"Uncertain boundaries: {', '.join(names[n] for n in unsure)}")
        if self.usual_disagreement and self.usual_disagreement.z(evidence.disagreement) > 1.5:
            reasons.append("The mask changes between mirrored views or ensemble members")
        if evidence.disorder > 0.02:
            reasons.append(f"{evidence.disorder:.0%} of the mask broke the order of the layers")
        return reasons


def _norms(rows: Sequence[Sequence[float | None]], least_spread: float) -> tuple[Norm, ...]:
    return tuple(Norm.of(column, least_spread) for column in zip(*rows, strict=True))


def _zs(norms: Sequence[Norm], values: Sequence[float | None]) -> np.ndarray:
    return np.array([norm.z(value) for norm, value in zip(norms, values, strict=True)])


def _log_pieces(profile: Profile) -> list[float | None]:
    return [float(np.log(count)) if count else None for count in profile.pieces]
