"""Gathering the masks to measure, with what is known about each."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lamina.datasets import Case, Dataset, read_description
from lamina.datasets.description_file import DESCRIPTION_FILE
from lamina.datasets.layouts.acdc import ACDC
from lamina.datasets.names import named
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.labels import meaningful
from lamina.measures.sectors import Eye
from lamina.scoring.pairing import Index, Masks, as_dataset, combined, is_predicted, patient_of

_ACDC_NAME = re.compile(r"patient\d{3}_(frame\d\d|4d)(_gt)?")
_EYES: dict[str, Eye] = {
    **dict.fromkeys(("left", "l", "os"), "left"),
    **dict.fromkeys(("right", "r", "od"), "right"),
}


def as_reference(dataset: Masks) -> Dataset:
    """The data set that describes the masks. A dataset.toml will do, alone or alone in a folder."""
    if isinstance(dataset, Dataset):
        return dataset
    path = Path(dataset)
    file = path / DESCRIPTION_FILE if path.is_dir() else path
    if file.suffix.lower() != ".toml" or not file.is_file():
        return as_dataset(path)
    description = read_description(file)
    try:
        found = as_dataset(file.parent)
    except LaminaError:
        if file.with_name("cases.csv").exists():
            raise
        return Dataset(file.parent, "description", description, ())
    return replace(found, description=combined(description, found.description))


def gather(
    masks: Sequence[Masks], reference: Dataset | None
) -> tuple[list[tuple[Dataset, Case]], list[str]]:
    """Each case once, under a name of its own, with the data set that reads it; and any notes."""
    index = Index(reference.cases if reference else ())
    stated = reference.description if reference else Description()
    found: dict[Path, tuple[Dataset, Case]] = {}
    notes = set()
    for source in map(as_dataset, masks):
        description = combined(stated, source.description)
        unnamed = not meaningful(description.labels) and description.labels.keys() <= {1, 2, 3}
        if unnamed and all(_ACDC_NAME.fullmatch(c.name) for c in source.cases):
            description = combined(description.model_copy(update={"labels": {}}), ACDC)
            notes.add(
                "The files have ACDC's names, so labels 1, 2 and 3 were taken as its right "
                "ventricle, myocardium and left ventricle. A dataset.toml can name them otherwise."
            )
        if is_predicted(source) and (source.root / "corrected").is_dir():
            notes.add(
                f"The corrections in {source.root / 'corrected'} were not measured. For the "
                f"reviewed cases as corrected, give {source.root / 'review.csv'}."
            )
        source = replace(source, description=description)
        for case in source.cases:
            if case.label is None and "status" not in case.extra:
                notes.add(f"Scans in {source.root} that have no mask were left out.")
                continue
            twins = index.candidates(case)
            twin = twins[0] if len(twins) == 1 else case
            patient = patient_of(twin, case)
            case = replace(
                case,
                images=case.images if case.images and case.images[0].exists() else twin.images,
                # A case that is its own patient must stay so if it is renamed.
                patient="" if patient == case.name else patient,
                extra={**case.extra, **{key: cell for key, cell in twin.extra.items() if cell}},
            )
            found.setdefault((case.label or source.root / case.name).resolve(), (source, case))
    sources = [source for source, _ in found.values()]
    cases = named([case for _, case in found.values()])
    return list(zip(sources, cases, strict=True)), sorted(notes)


def parse_eye(text: str | None) -> Eye | None:
    if text and text.casefold() not in _EYES:
        raise LaminaError(f"{text!r} is not an eye. Use left or right (OS or OD).")
    return _EYES[text.casefold()] if text else None


def stated_eye(case: Case) -> Eye | None:
    """The eye in the case's row of cases.csv."""
    return parse_eye(case.extra.get("eye") or case.extra.get("laterality"))


def stated_centre(case: Case) -> tuple[float, float] | None:
    """The centre of the ETDRS grid in the case's row of cases.csv."""
    column, index = (case.extra.get(key, "") for key in ("centre_column", "centre_slice"))
    try:
        return (float(column), float(index)) if column or index else None
    except ValueError:
        raise LaminaError(
            f"centre_column and centre_slice of {case.name} are {column!r} and {index!r}. "
            "Give two numbers, such as 255.5 and 24, or leave both empty."
        ) from None
