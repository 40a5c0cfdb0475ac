"""Masks from several places, under one numbering, with what a data set knows of their scans."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from lamina.core.description import DESCRIPTION_FILE, Description, read_description
from lamina.core.errors import LaminaError
from lamina.core.labels import LabelTable, meaningful
from lamina.datasets.case import SCAN_COLUMNS, Case
from lamina.datasets.dataset import BARE_MASKS, AnyMasks, Dataset, GivenMasks, is_present
from lamina.datasets.layouts.challenges import ACDC
from lamina.datasets.listing import TABLE_FILE
from lamina.datasets.names import named
from lamina.datasets.numbering import Numbering, combined, renumbered
from lamina.datasets.opening import open_masks
from lamina.datasets.pairing import CaseIndex, patient_of
from lamina.formats.filenames import case_name
from lamina.formats.objects import file_behind, is_image

_IN_MEMORY = Path("(in memory)")
_ACDC_NAME = re.compile(r"patient\d{3}_(frame\d\d|4d)(_gt)?")


def as_dataset(masks: AnyMasks) -> Dataset:
    """Masks in any form as a data set.

    Args:
        masks: What `open_masks` takes, a data set, a mask in any form that `as_mask` takes, a list
            of masks, or a dict of them by their cases' names.

    Example:
        >>> mask = lamina.read_mask("mask.nii.gz")
        >>> [case.name for case in lamina.datasets.as_dataset({"a": mask, "b": mask}).cases]
        ['a', 'b']
    """
    if isinstance(masks, Dataset):
        return masks
    if isinstance(masks, str | os.PathLike):
        return open_masks(Path(masks))
    listed = not isinstance(masks, Mapping)
    items = _as_list(masks) if listed else list(masks.values())
    if not items:
        raise LaminaError("There is no mask. Give a mask, a folder or a data set.")
    names = [_name_of(item, n) for n, item in enumerate(items, 1)] if listed else map(str, masks)
    # Each is its own patient unless its name says otherwise, even if two share a name.
    cases = named([Case(name, (), _IN_MEMORY / "mask") for name in names])
    labels = [
        _IN_MEMORY / case.name if is_image(item) else _as_path(item)
        for case, item in zip(cases, items, strict=True)
    ]
    cases = tuple(replace(case, label=label) for case, label in zip(cases, labels, strict=True))
    held = {label: item for label, item in zip(labels, items, strict=True) if is_image(item)}
    return GivenMasks(_IN_MEMORY, BARE_MASKS, Description(), cases, held=held, listed=listed)


def as_sources(masks: AnyMasks) -> list[AnyMasks]:
    """One or several places with masks, as a list. Those in memory become one data set."""
    if isinstance(masks, Mapping):
        return [as_dataset(masks)]
    items = _as_list(masks)
    held = [item for item in items if is_image(item)]
    return [item for item in items if not is_image(item)] + ([as_dataset(held)] if held else [])


def _as_list(masks: AnyMasks) -> list[AnyMasks]:
    one = is_image(masks) or isinstance(masks, str | os.PathLike | Dataset)
    return [masks] if one or not isinstance(masks, Iterable) else list(masks)


def _as_path(item: object) -> Path:
    if not isinstance(item, str | os.PathLike):
        raise LaminaError(
            f"An object of type {type(item).__name__} is not a mask. Give a path, a nibabel or "
            "SimpleITK image, a NumPy array, or what `read_mask` returns."
        )
    return Path(item)


def _name_of(item: object, number: int) -> str:
    """A predicted mask is named after its scan, so that it finds its true mask in a folder."""
    file = file_behind(item) if is_image(item) else _as_path(item)
    return case_name(file) if file else "mask" if number == 1 else f"mask_{number}"


def as_reference(dataset: AnyMasks) -> Dataset:
    """The data set that describes the masks. A dataset.toml will do, alone or alone in a folder."""
    if not isinstance(dataset, str | os.PathLike):
        return as_dataset(dataset)
    path = Path(dataset)
    file = path / DESCRIPTION_FILE if path.is_dir() else path
    if file.suffix.lower() != ".toml" or not file.is_file():
        return as_dataset(path)
    description = read_description(file)
    try:
        found = as_dataset(file.parent)
    except LaminaError:
        if file.with_name(TABLE_FILE).exists():
            raise
        return Dataset(file.parent, "description", description, ())
    return replace(found, description=combined(description, found.description))


def under_one_numbering(datasets: Sequence[Dataset]) -> list[Dataset]:
    """`datasets`, whose masks then read with one value for each name. Give the truth first.

    What the first states wins, and what it leaves open comes from the others in turn. If one of
    them is already under a numbering, the rest join that. See `Dataset.numbering_notes`.
    """
    first = datasets[0]
    leader = next((d for d in datasets if d.numbering), None) or next(
        (d for d in datasets if meaningful(d.description.labels)), first
    )
    own = replace(LabelTable.of(leader.description), names=meaningful(leader.description.labels))
    table = leader.numbering.table if leader.numbering else own
    joined = [_joined(dataset, table, first) for dataset in datasets]
    description = reduce(combined, (dataset.description for dataset in joined))
    return [replace(d, description=description, dropped=first.dropped) for d in joined]


def _joined(dataset: Dataset, table: LabelTable, first: Dataset) -> Dataset:
    if dataset.numbering and dataset.numbering.table is table:
        return dataset
    own = dataset.numbering.own if dataset.numbering else dataset.description
    moves = table.adopt(own.labels, dataset.root, as_drawn=False)
    numbering = Numbering(table, own, moves, closed=bool(meaningful(first.description.labels)))
    return replace(dataset, description=renumbered(own, moves), numbering=numbering)


def gather(
    masks: AnyMasks, reference: Dataset | None
) -> tuple[list[tuple[Dataset, Case]], list[str]]:
    """Each case once, under a name of its own, with the data set that reads it; and any notes.

    `reference` gives the masks its description, and the scans, patients and eyes that they lack.
    """
    index = CaseIndex(reference.cases if reference else ())
    found: dict[Path, tuple[Dataset, Case]] = {}
    notes = set()
    leaders: dict[object, Dataset] = {}
    for source in map(as_dataset, as_sources(masks)):
        source = _under_reference(source, reference, leaders)
        labels = source.description.labels
        unnamed = not meaningful(labels) and labels.keys() <= {1, 2, 3}
        if unnamed and all(_ACDC_NAME.fullmatch(case.name) for case in source.cases):
            bare = source.description.model_copy(update={"labels": {}})
            source = replace(source, description=combined(bare, ACDC))
            notes.add(
                "The files have ACDC's names, so labels 1, 2 and 3 were taken as its right "
                "ventricle, myocardium and left ventricle. A dataset.toml can name them otherwise."
            )
        for case in source.cases:
            if case.label is None and not case.prediction:
                notes.add(f"Scans in {source.root} that have no mask were left out.")
                continue
            twins = index.candidates(case)
            case = _with_metadata_of(case, twins[0] if len(twins) == 1 else case)
            found.setdefault((case.label or source.root / case.name).resolve(), (source, case))
    sources = [source for source, _ in found.values()]
    cases = named([case for _, case in found.values()])
    return list(zip(sources, cases, strict=True)), sorted(notes)


def _under_reference(
    source: Dataset, reference: Dataset | None, leaders: dict[object, Dataset]
) -> Dataset:
    """`source`, renumbered by the reference or by earlier sources that have the same labels."""
    if not source.numbering:
        lead = reference if reference and meaningful(reference.description.labels) else source
        key = frozenset(lead.description.labels.items())
        if key not in leaders:
            leaders[key] = under_one_numbering([lead])[0]
        if numbering := leaders[key].numbering:
            source = _joined(source, numbering.table, lead)
    return under_one_numbering([reference, source])[1] if reference else source


def _with_metadata_of(case: Case, twin: Case) -> Case:
    """Fill in the patient and scan metadata from the matching reference case, which overrules."""
    patient = patient_of(twin, case)
    stated = {key: cell for key, cell in twin.cells.items() if cell and key in SCAN_COLUMNS}
    if case.label and twin.label and case.label.resolve() == twin.label.resolve():
        case = replace(case, drawn=twin.drawn, undrawn=twin.undrawn)
    return replace(
        case.filled_from(twin).with_cells(stated),
        images=case.images if case.images and is_present(case.images[0]) else twin.images,
        # A case that is its own patient must stay so if it is renamed.
        patient="" if patient == case.name else patient,
    )
