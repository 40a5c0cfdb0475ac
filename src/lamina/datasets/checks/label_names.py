"""What the masks say together: the labels in use, their names, and what is amiss with them."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from lamina.core.description import Description
from lamina.core.labels import mirror_pairs, name_key
from lamina.core.overlaps import labels_in
from lamina.core.scan import Modality
from lamina.datasets.checks.between_cases import Surveyed
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.description_file import as_toml
from lamina.datasets.text import some
from lamina.formats.colours import label_text
from lamina.formats.limits import MAX_LABELS

# Each (value, name) that some mask gives a segment, with the first file that does.
SegmentNames = dict[tuple[int, str], Path]


def completed(
    description: Description, surveyed: Surveyed, names: SegmentNames, modality: Modality | None
) -> Description:
    """`description` with a modality, a name for every label, and the pairs that names imply."""
    labels = {v: name or f"label {label_text(v)}" for v, name in description.labels.items()}
    if not labels:
        found = {value for _, summary in surveyed for value in summary.label_voxels}
        found = {*labels_in(found, description.overlaps)}
        found |= {*description.layers, *(v for pair in description.mirror_pairs for v in pair)}
        own = dict(reversed(names))
        for value in sorted(found - {*description.background, description.ignore}):
            labels[value] = own.get(value) or f"label {label_text(value)}"
    taken = {v for pair in description.mirror_pairs for v in pair} | {description.ignore}
    pairs = [pair for pair in mirror_pairs(labels) if taken.isdisjoint(pair)]
    return description.model_copy(
        update={
            "modality": description.modality or modality or "other",
            "labels": labels,
            "mirror_pairs": (*description.mirror_pairs, *pairs),
        }
    )


def name_conflicts(names: SegmentNames) -> Iterator[Problem]:
    """Segments that were numbered differently from file to file."""
    by_name: dict[str, tuple[int, str]] = {}
    by_value: dict[int, tuple[int, str]] = {}
    spellings = {name_key(name): name for _, name in names}
    table = some((f'{n} = "{name}"' for n, name in enumerate(spellings.values(), 1)), 20)
    for segment, file in names.items():
        value, name = segment
        for other in (
            by_name.setdefault(name_key(name), segment),
            by_value.setdefault(value, segment),
        ):
            if (other[0], name_key(other[1])) != (value, name_key(name)):
                message = (
                    f"{file} has {name!r} as label {value}, but {names[other]} has {other[1]!r} "
                    f"as label {other[0]}. List the names under [labels] in dataset.toml "
                    f"({table}), and Lamina will number the segments by name."
                )
                yield Problem(file, message)
                break


def label_problems(
    dataset: Dataset, description: Description, surveyed: Surveyed, whole: bool
) -> Iterator[Problem]:
    """Faults of the labels in use. A label is called absent only if the survey is `whole`."""
    root, foreground = dataset.root, set(description.foreground)
    labelled = [(case, summary) for case, summary in surveyed if case.label]
    voxels: Counter[int] = Counter()
    for _, summary in labelled:
        voxels.update(summary.label_voxels)
    if len(foreground) > MAX_LABELS:
        message = (
            f"{root} has {len(foreground)} labels, over the limit of {MAX_LABELS}. Give each kind "
            "of structure one value, the same in every mask."
        )
        if description.overlaps:
            message += " Each way in which labels overlap counts as one: list fewer under [labels]."
        yield Problem(root, message)
    if not labelled or not whole:
        return
    if foreground.isdisjoint(voxels):
        yield Problem(root, f"The masks of {root} hold only background. Check their export.")
        return
    if dataset.dropped and max(voxels) < max(foreground):
        message = (
            f"{root} is taken for raw Synapse, but no mask holds its pancreas (11), so the organs "
            "seem renumbered already. Name the eight under [labels] in dataset.toml."
        )
        yield Problem(root, message)
    if voxels.keys().isdisjoint(description.background):
        drawn = (value for value, _ in voxels.most_common() if value != description.ignore)
        commonest = as_toml(next(drawn))
        message = (
            f"No mask of {root} holds the background, {as_toml(description.background)}, so every "
            f"value is scored. If the commonest is the background, put background = [{commonest}] "
            "in dataset.toml."
        )
        message += " Scribbles need strokes in the background too." * (description.ignore in voxels)
        yield Problem(root, message, fatal=False)
    trained = {v for case, s in labelled if case.split in ("train", None) for v in s.label_voxels}
    overlaps = description.overlaps
    if trained and (
        absent := sorted(foreground - trained - {*overlaps, *labels_in(trained, overlaps)})
    ):
        names = (description.labels.get(value, "part of a region") for value in absent)
        listed = some(f"{label_text(v)} ({name})" for v, name in zip(absent, names, strict=True))
        message = (
            f"No training mask of {root} holds label {listed}, so it cannot be learned. Add cases "
            "that show it, or remove it from the labels."
        )
        yield Problem(root, message, fatal=False)
    # Single slices are often empty; a whole volume seldom is.
    for case, summary in labelled:
        if case.label and summary.shape[0] > 1 and foreground.isdisjoint(summary.label_voxels):
            message = f"{case.label} holds only background. Remove it if the scan is unlabelled."
            yield Problem(case.label, message, fatal=False)
