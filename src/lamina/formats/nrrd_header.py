"""The text at the head of a NRRD file."""

import re
from itertools import takewhile
from pathlib import Path
from typing import Any

import nrrd as pynrrd

from lamina.core.errors import LaminaError
from lamina.formats.streams import header_lines

Header = dict[str, Any]


def escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", " ")


def _unescape(text: str) -> str:
    text = text.encode(errors="surrogateescape").decode(errors="replace")
    return re.sub(r"\\([\\n])", lambda match: match[1].replace("n", "\n"), text)


def read_header(file: Any, path: Path) -> tuple[Header, dict[str, str]]:
    """The standard's fields and the free keys. `file` is left at the first voxel."""
    magic, *lines = [*takewhile(bool, header_lines(file, path))] or [""]
    if not magic.startswith("NRRD"):
        raise LaminaError(f"{path} has no NRRD header: it is damaged or of another format.")
    parts = [line.partition(":")[::2] for line in lines if ":" in line]
    # pynrrd would mix the free keys with the fields, whose names they may share.
    keys = {name: _unescape(value[1:]) for name, value in parts if value.startswith("=")}
    fields = [_tidy(name, value) for name, value in parts if not value.startswith("=")]
    header: Header = pynrrd.read_header([magic, *fields])
    if missing := {"type", "sizes", "encoding"} - header.keys():
        raise LaminaError(f"{path} has no {min(missing)} in its header. Export it again.")
    return header, keys


def _tidy(name: str, value: str) -> str:
    """The standard allows capitals in a field's name and spaces in a vector; pynrrd does not."""
    name = re.sub(r"^(data|line|byte)(?=file|skip)", r"\1 ", name.lower())
    if name in ("space directions", "space origin", "measurement frame"):
        value = " ".join(re.findall(r"none|\([^)]*\)", "".join(value.split())))
    return f"{name}: {value}"
