"""Finding each prediction's true mask, and saying what is left over."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lamina import formats
from lamina.datasets import Case, Dataset, open_masks, pairing_key
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.labels import meaningful, name_key
from lamina.scoring.results import Failure

Masks = str | Path | Dataset


@dataclass(frozen=True)
class Pairing:
    pairs: tuple[tuple[Case, Case], ...]  # (prediction, truth)
    failed: tuple[Failure, ...]
    missing: tuple[str, ...]
    unpaired: tuple[str, ...]


def as_dataset(masks: Masks) -> Dataset:
    return masks if isinstance(masks, Dataset) else open_masks(masks)


def is_predicted(dataset: Dataset) -> bool:
    return all({"status", "review_score"} <= case.extra.keys() for case in dataset.cases)


def combined(first: Description, second: Description) -> Description:
    """What `first` states, with what it leaves open taken from `second`."""
    stated = second.model_dump(exclude_defaults=True) | first.model_dump(exclude_defaults=True)
    return Description.model_construct(**stated)


def renumbered(first: Description, second: Description) -> list[str]:
    """The names that the two descriptions give to different values."""
    values = {name_key(name): value for value, name in second.labels.items()}
    return [
        name
        for value, name in meaningful(first.labels).items()
        if values.get(name_key(name), value) != value
        and name_key(second.labels.get(value, "")) != name_key(name)
    ]


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Masks | None]) -> None:
    """Refuse to write a result over a mask, a scan or the table of a data set."""
    files: list[Path | None] = []
    for given in inputs:
        if isinstance(given, Dataset):
            files += [given.root / name for name in ("cases.csv", "dataset.json", "dataset.toml")]
            files += [path for case in given.cases for path in (*case.images, case.label)]
        elif given:
            files.append(Path(given))
    for output in outputs:
        if output and output.is_dir():
            raise LaminaError(f"{output} is a folder. Give the name of a file to write.")
        if (
            output
            and output.exists()
            and any(f and f.exists() and output.samefile(f) for f in files)
        ):
            raise LaminaError(f"{output} is one of the inputs. Write the result somewhere else.")


def patient_of(*accounts: Case) -> str:
    """The first stated patient among several accounts of a case. Unstated, it is its own."""
    stated = (case.patient for case in accounts if case.patient not in ("", case.name))
    return next(stated, accounts[-1].name)


def no_mask(case: Case) -> Failure:
    return Failure(
        case.name, case.extra.get("message") or f"{case.file} has no mask. Predict or draw one."
    )


class Index:
    """The cases of a data set, by the scan that they belong to and by their names."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._cases: dict[object, dict[str, Case]] = {}
        for case in cases:
            for key in _keys(case):
                self._cases.setdefault(key, {})[case.name] = case

    def candidates(self, case: Case) -> list[Case]:
        """The cases that may be `case`: one if the match is clear."""
        for key in _keys(case):
            found = self._cases.get(key, {})
            # In a bare folder, `a` beside `a_gt` is as likely a scan as a mask.
            same = found.get(case.name)
            if same and (same.images or pairing_key(same.name) != same.name.casefold()):
                return [same]
            if found:
                return list(found.values())
        return []


def pair(predictions: Dataset, truth: Dataset) -> Pairing:
    """Pair by scan, or else by name less a suffix such as `_gt`. Two lone masks always pair."""
    labelled = [case for case in truth.cases if case.label]
    lone = all(len(d.cases) == 1 and d.layout == "masks" for d in (predictions, truth))
    index = Index(labelled)
    claimed: dict[str, Case] = {}
    pairs, failed, unpaired = [], [], []
    for case in predictions.cases:
        found = labelled if lone else index.candidates(case)
        if case.label is None:
            failed.append(no_mask(case))
        elif not found:
            unpaired.append(case.name)
        elif len(found) > 1:
            files = " and ".join(str(other.label) for other in found[:2])
            message = f"{case.label} could be paired with {files}. Keep one mask of that name."
            failed.append(Failure(case.name, message))
        elif found[0].name in claimed:
            message = (
                f"{case.label} pairs with {found[0].label}, as {claimed[found[0].name].name} "
                "does. Keep one prediction for each case."
            )
            failed.append(Failure(case.name, message))
        else:
            pairs.append((case, found[0]))
        for other in found:
            claimed.setdefault(other.name, case)
    splits = {case.split for case in labelled if case.name in claimed}
    if all(case.extra.get("from_split") for case in predictions.cases):
        splits.discard(None)  # `predict` drew the split, and lists every case of it
    missing = [case.name for case in labelled if case.split in splits and case.name not in claimed]
    return Pairing(tuple(pairs), tuple(failed), tuple(missing), tuple(unpaired))


def _keys(case: Case) -> list[object]:
    """What may identify a case, surest first."""
    scans = [path.resolve() for path in case.images[:1]]
    files = [formats.case_name(path) for path in (*case.images[:1], case.label) if path]
    return [*scans, *map(pairing_key, (case.name, *files))]
