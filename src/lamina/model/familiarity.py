"""Whether a scan is of the kind that a model learned: its modality, body part and view.

A network draws something on any picture, so this check is what keeps a heart model's volumes of a
liver out of a table. Contrast and noise say little, since they differ as much between vendors as
between body parts. What tells is how the network fares: on a foreign scan it misses structures,
doubts what it draws, and draws it in fragments. All that is judged against the model's own
training and validation cases, whose norms every model file has kept.
"""

from collections.abc import Sequence
from statistics import fmean, median

import numpy as np

from lamina.core.description import Description
from lamina.core.errors import Finding, record, warn
from lamina.core.labels import standard_name
from lamina.core.scan import Scan
from lamina.datasets.checks.survey import guess_modality
from lamina.formats.exam import outline_of
from lamina.model.info import ModelInfo
from lamina.model.review import USUALLY_PRESENT, Evidence, ReviewScorer

FAR_SPACING = 2.0  # times finer or coarser than the training scans
FOREIGN_SPACING = 8.0
FEW_SLICES = 4
# Of `mismatch`. Sound scans of other vendors, poses and contrasts stay below, and so does a heart
# that lacks one of its three structures; `python -m benchmarks.familiarity` shows the margins.
MOST_MISMATCH = 0.4

# DICOM's codes for ultrasound, PET, scintigraphy and projection X-rays.
_OTHER_MODALITIES = ("US", "IVUS", "PT", "NM", "CR", "DX", "MG", "XA", "RF")
_RELIABLE_DICE = 0.7  # a weaker model draws poor masks on any scan, so they prove nothing alone
_UNVALIDATED_DOUBT = 0.15  # taken as usual for a model that had no validation cases


def labels_a_ventricle(description: Description) -> bool:
    """Whether these are the labels of a heart model, which takes short-axis stacks."""
    names = {standard_name(name) for name in description.labels.values()}
    return not names.isdisjoint(("left ventricle", "right ventricle"))


def check_header(scan: Scan, info: ModelInfo) -> None:
    """Warn wherever the scan's modality, view or grid is far from the training scans'."""

    def unlike(how: str, code: str, withhold: bool = False) -> None:
        message = f"{scan.title}: {how}. Check its mask with care."
        warn(message, code, "withhold" if withhold else "warning")

    view, learned = info.preprocessing, info.description.modality
    outline = outline_of(scan)
    if learned not in (None, "other"):
        modality = scan.modality or (None if learned == "ct" else guess_modality(scan))
        stated = outline.modality if outline and outline.modality in _OTHER_MODALITIES else ""
        if stated or modality not in (None, "other", learned):
            found = stated or str(modality).upper()
            how = f"it is {found}, and the model learned {str(learned).upper()}"
            unlike(how, "other_modality", withhold=True)
    if outline and outline.view == "long axis" and labels_a_ventricle(info.description):
        how = f"{outline} is a long-axis view, and a heart's volumes need the short-axis stack"
        unlike(how, "long_axis_view", withhold=True)
    # A heart's short axis can lie in any plane, so the plane alone withholds nothing.
    if view.is_foreign_plane(scan.geometry):
        how = (
            f"its slices are {scan.geometry.plane} and too thick to cut again, and the model "
            f"learned {view.plane} slices"
        )
        unlike(how, "other_plane")
    slices = scan.geometry.cut_in(view.plane).slices_shape[0]
    if slices < min(FEW_SLICES, info.decoding.slab):
        unlike(f"it has {slices} slice(s), and the model learned from volumes", "few_slices")
    own, usual = view.native_spacing_mm(scan), info.data_spacing_mm
    if own and usual:
        ratio = np.exp(np.abs(np.log(np.divide(own, usual))).max())
        how = (
            f"its pixel spacing is {own[1]:.3g} × {own[0]:.3g} mm, and the model learned "
            f"{usual[1]:.3g} × {usual[0]:.3g} mm"
        )
        if ratio > FAR_SPACING:
            unlike(how, "other_spacing", withhold=ratio > FOREIGN_SPACING)
    elif usual and view.spacing_mm:
        warn(
            "Scans that carry no spacing are segmented as if their pixels were the model's "
            f"{usual[1]:.3g} × {usual[0]:.3g} mm. If they are not, give `spacing_mm=`.",
            "assumed_spacing",
        )


def check_evidence(frames: Sequence[Evidence], info: ModelInfo) -> None:
    """Record a finding that withholds the scan's numbers, if most of its frames are foreign."""
    scorer = info.reviewer
    if not (scorer and frames):
        return
    scores = [mismatch(frame, scorer) for frame in frames]
    if median(scores) <= MOST_MISMATCH:
        return
    reliable = info.validation and info.validation.dice >= _RELIABLE_DICE
    if reliable or median(scorer.novelty(frame.profile) for frame in frames) > 1:
        typical = frames[int(np.argsort(scores)[len(scores) // 2])]
        message = (
            f"The scan is not like those that the model learned: {_cause(typical, scorer, info)}. "
            "Check its modality, body part and view."
        )
        record(Finding("unfamiliar_scan", "withhold", message))


def mismatch(evidence: Evidence, scorer: ReviewScorer) -> float:
    """How much worse the network fared on a scan than on its validation cases, as a loss of Dice.

    It is about 0 for a scan like those, and about 1 where nothing was found. Its main term is the
    rise in doubt, over the structures that every scan should hold. Implausible sizes, fragments,
    layers out of order and a strange appearance each add too little to decide alone.
    """
    found = [n for n, doubt in enumerate(evidence.doubt) if doubt is not None]
    judged = _expected(scorer) or found
    strangeness = 0.3 * max(scorer.novelty(evidence.profile) - 1.3, 0)
    if not judged:  # a model of lesions that found none: there is only the scan to go by
        return strangeness
    doubt = fmean(_doubt(evidence, n) - _usual_doubt(scorer, n) for n in judged)
    drawn = [n for n in judged if n in found]
    sizes, pieces = scorer.shape_deviations(evidence.profile)
    oddness = [np.abs(sizes[drawn]).mean(), pieces[drawn].mean()] if drawn else []
    shape = 0.05 * np.subtract(oddness, 1.5).clip(0, 4).sum()
    return float(doubt + shape + evidence.disorder / 2 + min(strangeness, 0.25))


def _expected(scorer: ReviewScorer) -> list[int]:
    return [n for n, norm in enumerate(scorer.sizes) if norm.present >= USUALLY_PRESENT]


def _doubt(evidence: Evidence, index: int) -> float:
    doubt = evidence.doubt[index]
    return 1.0 if doubt is None else doubt


def _usual_doubt(scorer: ReviewScorer, index: int) -> float:
    if not scorer.usual_doubt:
        return _UNVALIDATED_DOUBT
    usual = scorer.usual_doubt[index]
    missed = 1 - usual.present if index in _expected(scorer) else 0
    return missed + (1 - missed) * usual.mean


def _cause(evidence: Evidence, scorer: ReviewScorer, info: ModelInfo) -> str:
    names = info.foreground_names
    missing = [names[n] for n in _expected(scorer) if evidence.doubt[n] is None]
    if all(doubt is None for doubt in evidence.doubt):
        return "the network found nothing in it"
    if missing:
        return f"the network found no {', '.join(missing[:3])} in it"
    return "the network is far less sure of its mask than on its validation scans"
