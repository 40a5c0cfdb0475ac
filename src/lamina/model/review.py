"""The review score: which masks a person should look at first, and why.

It needs no true mask. `Evidence` is gathered while a scan is segmented, and a `ReviewScorer`, which
training fits and the model file keeps, compares it with that of the training and validation cases.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from lamina.core.settings import Settings
from lamina.model.postprocessing import bounds_of, components, is_among
from lamina.model.preprocessing import Stack

QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
TEXTURE_SCALES = (1, 2, 4)
# For a constant, doubt, disagreement, disorder and odd anatomy. A few cases only nudge them.
PRIOR_WEIGHTS = (0.0, 1.0, 0.5, 0.5, 0.005)
USUALLY_PRESENT = 0.95  # a structure in this share of the training masks is expected in every scan

_SAMPLED_SLICES = 6
_SAMPLED_VOXELS = 1_500_000
_SMALLEST_PIECE = 0.01  # of its label
_TYPICAL_TERMS = (1.0, 0.03, 0.02, 0.02, 1.0)
_PRIOR_CASES = 5
_LEAST_SPREAD = {"appearance": 0.08, "sizes": 0.2, "pieces": 0.35}
_ODD = 3.0  # spreads from the training mean
_MARGIN = 1.2  # beyond the training scans' own distances, since new patients lie further out
_GENERAL = len(TEXTURE_SCALES) + len(QUANTILES)


class Profile(Settings):
    """A summary of a scan and its mask, for comparison with the training cases.

    `appearance` has the log of the texture at each scale, the quantiles of intensity, and each
    foreground class's mean intensity. `sizes` are logs of mean cross-sections. None is absent.
    """

    appearance: tuple[float | None, ...]
    sizes: tuple[float | None, ...]
    pieces: tuple[int, ...]


class Evidence(Settings):
    """The signs of a predicted mask's quality that need no true mask.

    Attributes:
        doubt: For each foreground class, the loss of Dice that its probabilities expect; None if
            the class is absent.
        disagreement: The loss of Dice between flips or ensemble members and their mean.
        disorder: The share of the foreground that had to change to put the layers in order.
        profile: The scan's appearance, and the mask's sizes and pieces.
    """

    doubt: tuple[float | None, ...]
    disagreement: float
    disorder: float
    profile: Profile


class Review(NamedTuple):
    """A mask's review score, with its reasons in words.

    The score runs from 0 to 1. It is the expected loss of Dice, raised for a scan that looks unlike
    the training scans.
    """

    score: float
    reasons: tuple[str, ...]
    evidence: Evidence


class Norm(Settings):
    """The mean and spread of one number over several cases, and the share of them that had it."""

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


class ReviewScorer(Settings):
    """A regression from a mask's `Evidence` to its loss of Dice.

    Attributes:
        appearance: The norms of a `Profile`'s appearance, over the training cases.
        sizes: Those of its sizes.
        pieces: Those of the log of its numbers of pieces.
        familiar_distance: How far from those norms the appearance of a training scan may lie.
        weights: The regression's, fitted on the validation cases.
        usual_doubt: The norms of each class's doubt, over the validation cases.
        usual_disagreement: That of their disagreement.
    """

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
        """Fit the norms and weights. `errors` are the validation cases' true losses of Dice."""
        start = cls(
            appearance=_norms([p.appearance for p in training], _LEAST_SPREAD["appearance"]),
            sizes=_norms([p.sizes for p in training], _LEAST_SPREAD["sizes"]),
            pieces=_norms([_log_pieces(p) for p in training], _LEAST_SPREAD["pieces"]),
        )
        limit = float(np.quantile([start._distance(profile) for profile in training], 0.98))
        start = start.model_copy(update={"familiar_distance": max(_MARGIN * limit, _ODD)})
        return start.calibrated(validation, errors) if validation else start

    def calibrated(self, validation: Sequence[Evidence], errors: Sequence[float]) -> Self:
        """A copy whose weights and usual levels are fitted on these validation cases."""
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
        """Score one mask. `names` are those of the foreground classes."""
        error = float(np.clip(np.dot(self.weights, self._terms(evidence)), 0, 1))
        excess = max(0.0, self.novelty(evidence.profile) - 1)
        reasons = [
            *([self._strangeness(evidence.profile, names)] if excess else []),
            *self._anatomy(evidence.profile, names),
            *self._uncertainty(evidence, names),
        ]
        if all(size is None for size in evidence.profile.sizes):
            reasons = ["Nothing was segmented", *reasons]
        score = 1 - (1 - error) * float(np.exp(-excess))
        return Review(score, tuple(reasons) or ("Nothing unusual was found",), evidence)

    def novelty(self, profile: Profile) -> float:
        """How unlike the training scans a scan looks. Nearly all of them are below 1."""
        return self._distance(profile) / self.familiar_distance

    def shape_deviations(self, profile: Profile) -> tuple[np.ndarray, np.ndarray]:
        """The z-scores of each class's size and number of pieces; 0 for an absent class."""
        return _zs(self.sizes, profile.sizes), _zs(self.pieces, _log_pieces(profile))

    def _terms(self, evidence: Evidence) -> list[float]:
        profile = evidence.profile
        doubts = [
            1.0 if doubt is None else doubt
            for doubt, norm in zip(evidence.doubt, self.sizes, strict=True)
            if doubt is not None or norm.present >= USUALLY_PRESENT
        ]
        sizes, pieces = self.shape_deviations(profile)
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
        sizes, pieces = self.shape_deviations(profile)
        for n, name in enumerate(names):
            if profile.sizes[n] is None and self.sizes[n].present >= USUALLY_PRESENT:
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


def profile(
    stack: Stack, classes: np.ndarray, foreground: Sequence[int], like: Profile | None = None
) -> Profile:
    """Describe classes[slice, row, column] and the stack that they label.

    The appearance of a cine's frame may be taken from another frame's profile, `like`.
    """
    stride = int(np.ceil(np.sqrt(classes.size / _SAMPLED_VOXELS)))
    sample = np.ascontiguousarray(classes[:, ::stride, ::stride])
    box = bounds_of(is_among(sample, foreground)) or (slice(0), slice(0), slice(0))
    held = sample[:, *box[1:]]
    areas = np.stack([np.bincount(p.ravel(), minlength=256)[foreground] for p in held])
    pixel = stack.size[0] * stack.size[1] / sample[0].size
    counts = {
        found.index: int((found.sizes >= _SMALLEST_PIECE * found.sizes.sum()).sum())
        for found in components(held, foreground)
    }
    occupied = np.flatnonzero(areas.any(axis=1)) if areas.any() else np.arange(len(sample))
    return Profile(
        appearance=like.appearance if like else _appearance(stack, classes, foreground, occupied),
        sizes=tuple(float(np.log(a[a > 0].mean() * pixel)) if a.any() else None for a in areas.T),
        pieces=tuple(counts.get(index, 0) for index in foreground),
    )


def _appearance(
    stack: Stack, classes: np.ndarray, foreground: Sequence[int], occupied: np.ndarray
) -> tuple[float | None, ...]:
    """Texture, quantiles and the classes' mean intensities, in a few of the `occupied` slices."""
    places = (np.arange(_SAMPLED_SLICES) + 0.5) / _SAMPLED_SLICES * len(occupied)
    chosen = np.unique(occupied[places.astype(int)])
    pixels = np.concatenate([stack.images(slice(n, n + 1), None)[:, 0] for n in chosen])
    rows, columns = (
        ((np.arange(side) + 0.5) * own / side).astype(int)
        for side, own in zip(stack.size, classes.shape[1:], strict=True)
    )
    labels = classes[chosen].take(rows, axis=1).take(columns, axis=2)
    under = [pixels[labels == index] for index in foreground]
    return (
        *(_texture(pixels, scale) for scale in TEXTURE_SCALES),
        *_quantiles(pixels[..., ::2, ::2]),
        *(float(values.mean()) if values.size else None for values in under),
    )


def _quantiles(values: np.ndarray) -> list[float]:
    """As `np.quantile` gives them, which takes several times as long as sorting does."""
    ordered = np.sort(values, axis=None)
    places = np.multiply(QUANTILES, len(ordered) - 1)
    low, high = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    return (low + (high - low) * (places % 1)).tolist()


def _texture(images: np.ndarray, scale: int) -> float:
    """The log of the mean mixed second difference of images[slice, row, column], once pooled."""
    coarse = _pooled(_pooled(images, scale).swapaxes(1, 2), scale).swapaxes(1, 2)
    checker = np.abs(np.diff(np.diff(coarse, axis=1), axis=2))
    return float(np.log(checker.sum() / max(1, checker.size) + 1e-3))


def _pooled(images: np.ndarray, scale: int) -> np.ndarray:
    """The mean of each run of `scale` rows. The last run may be shorter."""
    if scale == 1:
        return images
    total, counts = images[:, ::scale].copy(order="K"), np.ones(-(-images.shape[1] // scale), "f")
    for first in range(1, scale):
        rows = images[:, first::scale]
        total[:, : rows.shape[1]] += rows
        counts[: rows.shape[1]] += 1
    return total / counts[:, None]
