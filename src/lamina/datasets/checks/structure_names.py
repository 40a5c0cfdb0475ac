"""What the names in structure sets and in folders of structures say, taken together."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from lamina.core.description import Description
from lamina.core.labels import meaningful, name_key
from lamina.core.scan import Code, LabelMap
from lamina.datasets.case import Case
from lamina.datasets.dataset import Problem
from lamina.datasets.text import some
from lamina.formats.table import NAMED_LISTS


@dataclass
class StructureNames:
    """Planners spell one organ in many ways, and contour only what a treatment needs."""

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
        labels = dict(enumerate((names[key] for key in sorted(names)), 1))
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
