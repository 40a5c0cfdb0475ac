"""Keeping a command's results from replacing its inputs."""

from collections.abc import Iterable
from pathlib import Path

from lamina.core.errors import LaminaError
from lamina.datasets.dataset import Dataset
from lamina.datasets.pairing import Masks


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
