"""What the masks say together: the labels in use, their names, overlaps and colours."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from lamina.core.description import Description, as_toml
from lamina.core.labels import LabelTable, meaningful, mirror_pairs, name_key, same_name
from lamina.core.overlaps import Combinations, Overlaps, labels_in
from lamina.core.palette import Colour, is_colour, label_colour, label_text
from lamina.core.scan import Code, LabelMap, Modality
from lamina.core.text import some
from lamina.datasets.case import Case
from lamina.datasets.checks.between_cases import Surveyed
from lamina.datasets.checks.case_summary import CaseSummary
from lamina.datasets.dataset import Dataset, Problem
from lamina.formats.limits import MAX_LABELS
from lamina.formats.table import NAMED_LISTS, format_behind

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


def _structures(names: Iterable[str]) -> LabelTable:
    """The labels 1, 2 and so on for these names, with one for all spellings of a structure."""
    table = LabelTable({})
    for name in names:
        if table.find(name) is None:
            table.names = {**table.names, len(table.names) + 1: name}
    return table


def name_conflicts(names: SegmentNames) -> Iterator[Problem]:
    """Segments that were numbered differently from file to file."""
    by_name: dict[int, tuple[int, str]] = {}
    by_value: dict[int, tuple[int, str]] = {}
    structures = _structures(name for _, name in names)
    table = some((f'{n} = "{name}"' for n, name in structures.names.items()), 20)
    for segment, file in names.items():
        value, name = segment
        for other in (
            by_name.setdefault(structures.find(name) or 0, segment),
            by_value.setdefault(value, segment),
        ):
            if other[0] != value or not same_name(other[1], name):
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


@dataclass
class StructureNames:
    """The structures that each RTSTRUCT or folder names, to find other spellings and gaps."""

    left_out: Counter[str] = field(default_factory=Counter)
    codes: dict[str, Code] = field(default_factory=dict)
    held: dict[Path, dict[str, str]] = field(default_factory=dict)  # by key, as they are spelt
    undrawn: dict[Path, tuple[int, ...]] = field(default_factory=dict)

    def look_at(self, case: Case, mask: LabelMap, present: set[int]) -> None:
        self.codes = {**mask.codes, **self.codes}
        if mask.source and case.label:
            self.left_out.update(set(mask.source.left_out))
            if mask.source.format in NAMED_LISTS:
                names = (name for label, name in mask.names.items() if label in present)
                self.held[case.label] = {name_key(name): name for name in names}
            # A folder has an empty file for an organ that is out of view; a structure set has none.
            if mask.source.format == NAMED_LISTS[0]:
                self.undrawn[case.label] = case.undrawn

    def as_labels(self) -> dict[int, str]:
        """A label for each name, for a data set that lists none."""
        names = {key: name for own in self.held.values() for key, name in own.items()}
        labels = dict(_structures(names[key] for key in sorted(names)).names)
        return labels if labels == meaningful(labels) else {}

    def codes_for(self, description: Description) -> dict[str, Code]:
        """The description's codes, and those that the masks give its structures."""
        names = description.structures.values()
        return {name: self.codes[name] for name in names if name in self.codes} | description.codes

    def problems(self, root: Path, description: Description) -> Iterator[Problem]:
        if self.left_out:
            counted = (f"{name} ({count})" for name, count in self.left_out.most_common())
            message = (
                "Left out, as dataset.toml does not name them, with the number of masks that hold "
                f"each: {some(counted, 40)}. If one is another spelling of a label, list it there."
            )
            yield Problem(root, message, fatal=False)
        for label, name in meaningful(description.labels).items():
            lacking = [
                file
                for file, undrawn in self.undrawn.items()
                if name_key(name) not in self.held[file] and label not in undrawn
            ]
            if lacking and label in description.foreground:
                message = (
                    f"{some(lacking, 3)}: no {name!r} is drawn, so the model learns that there is "
                    "none. If it has another name there, add that spelling under [labels]; if "
                    "nobody drew it, say so in the undrawn column of a cases.csv."
                )
                yield Problem(lacking[0], message, fatal=False)


@dataclass
class Palettes:
    """Where the indices of pictures are their labels, index and colour must always agree."""

    first: dict[int, tuple[Colour, Path]] = field(default_factory=dict)  # by label
    conflicts: list[tuple[Path, Path]] = field(default_factory=list)

    def look_at(self, file: Path, mask: LabelMap, present: set[int]) -> None:
        is_indexed = 0 in mask.colours and format_behind(mask.source).picture
        for label in sorted(present - {0}):
            if is_colour(label) or (is_indexed and label in mask.colours):
                colour = label_colour(label) if is_colour(label) else mask.colours[label]
                self.first.setdefault(label, (colour, file))
                self.conflicts += [
                    (file, other)
                    for value, (own, other) in self.first.items()
                    if (value == label and own != colour)
                    or (own == colour and is_colour(value) != is_colour(label))
                ]

    def problems(self) -> Iterator[Problem]:
        for file, other in self.conflicts[:1]:
            message = (
                f"{file} and {other} disagree on which index has which colour, so an editor may "
                "have converted one. Give them one palette, or name the colours under [labels] in "
                'dataset.toml, as in "#800000" = "liver".'
            )
            yield Problem(file, message)


def under_one_table(
    description: Description, surveyed: Surveyed, tables: Mapping[str, Overlaps]
) -> tuple[Description, list[tuple[Case, CaseSummary]]]:
    """The description with every overlap that occurs, and the summaries in its values.

    `tables` has each case's own overlaps, whose values are only free in that one mask.
    """
    regions = description.region_labels
    taken = {*description.foreground, *description.background, description.ignore, *regions}
    shared: list[dict[int, tuple[int, ...]]] = []
    for case, summary in surveyed:
        shared.append({})
        for value in summary.label_voxels:
            held = tables.get(case.name, {}).get(value, ())
            labels = tuple(label for label in held if label not in regions)
            taken.update(labels if len(labels) > 1 else [value])
            if len(labels) > 1:
                shared[-1][value] = labels
    table = Combinations(description.overlaps, taken)
    values = {key: table.value_of(key) for key in sorted({k for s in shared for k in s.values()})}
    renumbered = []
    for (case, summary), own in zip(surveyed, shared, strict=True):
        counts = {values[own[v]] if v in own else v: n for v, n in summary.label_voxels.items()}
        renumbered.append((case, replace(summary, label_voxels=counts)))
    update = {"overlaps": table.overlaps} if table.overlaps else {}
    return description.model_copy(update=update), renumbered
