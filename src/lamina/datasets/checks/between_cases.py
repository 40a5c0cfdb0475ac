"""What can be wrong between the cases of a data set: their list, copies, channels and planes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

import numpy as np

from lamina.core.geometry import Geometry, Plane
from lamina.core.text import some
from lamina.datasets.case import Case
from lamina.datasets.checks.case_summary import CaseSummary, Intensity
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.listing import TABLE_FILE

ODD_SPACING = 4.0  # times the median, or its inverse: a wrong unit rather than another scanner
LISTED_ALONE = 6  # more scans than this with no mask are told of in one warning

Surveyed = Sequence[tuple[Case, CaseSummary]]

# Oblique stacks, such as the heart's short axis, lie nearest to different planes yet run alike.
ANOTHER_PLANE_DEGREES = 45


def listing_problems(dataset: Dataset) -> Iterator[Problem]:
    """Faults that show in the list of cases."""
    patients: dict[str, dict[str, Case]] = defaultdict(dict)
    masks: dict[object, Case] = {}
    for case in dataset.cases:
        yield from (Problem(case.file, message, fatal=False) for message in case.faults.values())
        if case.split:
            patients[case.patient].setdefault(case.split, case)
        if case.flagged:
            message = (
                f"{case.label} was flagged, excluded or withheld, and is left out of training. "
                "Correct or accept it in `lamina review`."
            )
            yield Problem(case.label or case.file, message, fatal=False)
        elif case.label is None:
            continue
        elif (first := masks.setdefault(case.label, case)).images != case.images:
            message = (
                f"{case.label} is the mask of both {first.file} and {case.file}. Correct that, "
                "unless the two scans are registered."
            )
            yield Problem(case.label, message, fatal=False)
    # A table leaves a mask out on purpose; between folders, a name may be misspelt.
    bare = [case.file for case in dataset.unlabelled if dataset.layout != TABLE_FILE]
    for files in [bare] if len(bare) > LISTED_ALONE else [[file] for file in bare]:
        message = (
            f"{some(files)} {'have' if files[1:] else 'has'} no mask, and will count as "
            "unlabelled. If there are masks, give them the names of their images."
        )
        yield Problem(files[0], message, fatal=False)
    for patient, splits in patients.items():
        if len(splits) > 1:
            places = " and ".join(f"{split} ({case.file})" for split, case in splits.items())
            where = " in splits_final.json" if dataset.folds else ""
            message = (
                f"Patient {patient} is in {places}, which would inflate the scores. Give each "
                f"patient one split{where}, or correct the patient column of a cases.csv."
            )
            yield Problem(list(splits.values())[-1].file, message)
    if not any(case.label for case in dataset.cases):
        message = (
            f"{dataset.root} pairs no image with a mask. Give masks the names of their images, or "
            "list them in the label column of cases.csv."
        )
        yield Problem(dataset.root, message)
    elif not any(case.label and case.split in ("train", None) for case in dataset.cases):
        message = f"{dataset.root} has no training case. To train on it, put some in that split."
        yield Problem(dataset.root, message, fatal=False)


def duplicates(surveyed: Surveyed) -> list[list[Case]]:
    """The groups of cases that hold the same image."""
    groups: dict[str, list[Case]] = defaultdict(list)
    for case, summary in surveyed:
        # Blank slices are alike by nature.
        if not all(map(_is_constant, summary.intensity)):
            groups[summary.digest].append(case)
    return [cases for cases in groups.values() if len(cases) > 1]


def constant_scans(surveyed: Surveyed) -> Iterator[Problem]:
    """Scans with a channel of one value. A picture that lacks one colour is not blank."""
    constant = [
        case.file
        for case, summary in surveyed
        if (all if summary.rgb else any)(map(_is_constant, summary.intensity))
    ]
    if constant:
        message = (
            f"{some(constant)}: constant, with one value in every voxel of a channel, so there is "
            "nothing to see. Export the scan again, or leave the case out."
        )
        yield Problem(constant[0], message, fatal=False)


def _is_constant(channel: Intensity) -> bool:
    return channel.std <= 1e-6 * abs(channel.mean)


def duplicate_problem(cases: Sequence[Case]) -> Problem:
    """A warning of copies. It is no error, since public sets such as ACDC have some."""
    splits = sorted({case.split for case in cases if case.split})
    crossing = f", in {' and '.join(splits)}, which can inflate scores" if len(splits) > 1 else ""
    message = (
        f"{some(case.file for case in cases)} are duplicates: the same image{crossing}. Keep "
        "one, or give them the same patient and split."
    )
    return Problem(cases[1].file, message, fatal=False)


def leaks(groups: Sequence[Sequence[Case]]) -> Iterator[str]:
    """The training cases and unlabelled scans that are copies of a validation or test case."""
    for cases in groups:
        if held := [case for case in cases if case.held_out or case.split in ("valid", "test")]:
            trains = (case for case in cases if case.split == "train" or case.label is None)
            yield from (case.name for case in trains if case not in held)


def with_grey_in_colour(surveyed: Surveyed) -> tuple[Surveyed, list[Problem]]:
    """Count grey pictures as colour if any picture is in colour, and warn if few are."""
    colour = [case.file for case, summary in surveyed if summary.rgb and case.label]
    grey = {case.name for case, s in surveyed if s.channels == 1 and s.plane is None}
    if not (colour and grey):
        return surveyed, []
    message = (
        f"{some(colour)}: in colour, unlike most of the pictures, so the model will take colour. "
        "If the colour is only a marking, save them in grey."
    )
    problems = [Problem(colour[0], message, fatal=False)] if len(colour) < len(grey) else []
    return [(case, s.in_colour() if case.name in grey else s) for case, s in surveyed], problems


def odd_channels(surveyed: Surveyed) -> Iterator[Problem]:
    """Cases with another number of channels than most. Without a mask, those may be frames."""
    labelled = [(case, summary) for case, summary in surveyed if case.label]
    for usual, _ in Counter(summary.channels for _, summary in labelled).most_common(1):
        for case, summary in labelled:
            if summary.channels != usual:
                fix = (
                    "Save all pictures in grey or all in colour."
                    if any(other.rgb for _, other in (labelled[0], (case, summary)))
                    else "Give every case the same channels; a 4D cine needs a 4D mask."
                )
                message = (
                    f"{case.file} has {summary.channels} channels, but most have {usual}. {fix}"
                )
                yield Problem(case.file, message)


def odd_spacing(surveyed: Surveyed) -> Iterator[Problem]:
    """Cases whose pixel size is unknown, or far from that of most."""
    steps = [(case, summary.spacing_mm[2]) for case, summary in surveyed]
    known = [step for _, step in steps if step]
    if not known:
        return
    usual = median(known)
    if unknown := [case.file for case, step in steps if not step]:
        message = (
            f"{some(unknown)}: no spacing, unlike the other cases. Give spacing_mm in dataset.toml."
        )
        yield Problem(unknown[0], message, fatal=False)
    for case, step in steps:
        if step and not 1 / ODD_SPACING < step / usual < ODD_SPACING:
            message = (
                f"{case.file} has pixels of {step:.4g} mm, but most have about {usual:.4g} mm. "
                "Check the spacing and its unit in the header."
            )
            yield Problem(case.file, message, fatal=False)


def usual_plane(surveyed: Surveyed) -> Plane | None:
    """The plane of most scans. In a tie, thick slices decide, since a volume can be cut anew."""
    votes = Counter(summary.plane for _, summary in surveyed if summary.plane)
    thick = Counter(summary.plane for _, summary in surveyed if summary.thick_sliced)
    return max(sorted(votes), key=lambda plane: (votes[plane], thick[plane]), default=None)


def slice_normal(geometry: Geometry) -> np.ndarray:
    """The unit vector across a grid's slices."""
    _, down, across = geometry.slicing.axes
    normal = np.cross(geometry.affine[:3, down], geometry.affine[:3, across])
    return normal / np.linalg.norm(normal)


def other_planes(
    surveyed: Surveyed, normals: Mapping[str, np.ndarray], plane: Plane | None
) -> Iterator[Problem]:
    """Thick-slice scans that lie across those in `plane`. `normals` go by the cases' names."""
    usual = np.array([normals[case.name] for case, s in surveyed if plane and s.plane == plane])
    odd = [
        (case, summary.plane)
        for case, summary in surveyed
        if plane and summary.plane not in (None, plane)
        if not usual.size
        or np.median(np.abs(usual @ normals[case.name])) < np.cos(np.radians(ANOTHER_PLANE_DEGREES))
    ]
    if odd:
        message = (
            f"{some(f'{case.file} ({own})' for case, own in odd)}: thick slices in another plane "
            f"than the {plane} one that the model learns. They are used as they were acquired. "
            "Leave them out, or train a model for each plane."
        )
        yield Problem(odd[0][0].file, message, fatal=False)
