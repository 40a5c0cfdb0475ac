"""Opening drawing projects that Lamina 0.1.0 wrote."""

import re
from pathlib import Path
from typing import Any

from lamina.labelling.journal import Version, Versions, compressed_copy

_OLD_VERSION = re.compile(r"(\d+)-with-(\d+)-finished\..+")


def upgraded_notes(stored: dict[str, Any]) -> dict[str, Any]:
    """A project's notes in today's format. `lamina.cohort` opens those made from predictions."""
    if stored.get("format_version") != 1:
        return stored
    return {key: value for key, value in stored.items() if key != "predicted"} | {
        "format_version": 2
    }


def index_versions(folder: Path, structures: tuple[int, ...]) -> None:
    """List and compress the earlier masks under `folder`, whose names were their only record.

    None of them is ever thinned out. This can be run again after a kill at any point.
    """
    for own in filter(Path.is_dir, folder.glob("*")):
        versions = Versions(own)
        listed = {version.number: version for version in versions.listed()}
        # Sorted, so that a file comes before a compressed copy that an interrupted run left.
        old = [(file, m) for file in sorted(own.glob("*")) if (m := _OLD_VERSION.match(file.name))]
        for file, match in old:
            if int(match[1]) not in listed:
                is_small = file.suffix.lower() in (".gz", ".png")
                listed[int(match[1])] = Version(
                    number=int(match[1]),
                    file=file.name if is_small else compressed_copy(file, file).name,
                    replaced=file.stat().st_mtime,
                    finished_slices=int(match[2]),
                    structures=structures,
                    permanent=True,
                )
        if old:
            versions.write_index([listed[number] for number in sorted(listed)])
        for file, match in old:
            if listed[int(match[1])].file == f"{file.name}.gz":
                file.unlink()
