"""Where the page's voxels wait on disk, so that memory holds one case at a time."""

import json
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from lamina.core import files

_CALL = ("laminaBlock(", ");\n")
_BUILD = re.compile(r"scans-[0-9a-f]{12}")


class Bundle:
    """Blocks of JSON, each a script in a new folder under `PAGE_files`.

    The page is replaced in one step and names its own folder, so an earlier report stays whole
    until the new one is. Leaving the `with` removes whichever folders are then unused.
    """

    def __init__(self, page: Path) -> None:
        self.folder = page.with_name(f"{page.stem}_files") / f"scans-{secrets.token_hex(6)}"
        self.size_bytes = 0
        self.embedded = False

    def add(self, name: str, block: object) -> None:
        text = json.dumps(block, separators=(",", ":"), allow_nan=False).join(_CALL)
        files.write_text(self.folder / f"{name}.js", text)
        self.size_bytes += len(text)

    def embed(self) -> Iterator[tuple[str, Any]]:
        """Every block with its name, for a page that holds them itself."""
        self.embedded = True
        for path in sorted(self.folder.glob("*.js")):
            text = path.read_text(encoding="utf-8")
            yield path.stem, json.loads(text.removeprefix(_CALL[0]).removesuffix(_CALL[1]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error or self.embedded:
            shutil.rmtree(self.folder, ignore_errors=True)
        if not error:
            for folder in self.folder.parent.glob("scans-*"):
                if folder != self.folder and _BUILD.fullmatch(folder.name):
                    shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):  # it stays if it holds anything
            self.folder.parent.rmdir()
