"""Settings files and stored records: reading them as people type them, and validating them."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from lamina.core.errors import LaminaError
from lamina.core.files import read_text

# What people type, or editors put in, that is not valid; and what to say about each.
_SLIPS = (
    (r"[\u2018-\u201f\u00ab\u00bb]", 'Quotes must be straight ("), not curly as editors make them'),
    (r"[\u00a0\u2000-\u200b\u202f\u3000]", "It holds a special space: type the spaces again"),
    (r"[\u2013\u2212]\d", "It holds a dash where a minus sign (-) belongs"),
    (r'"[^"]*\\[^"]*"', "Write a path with forward slashes, as in C:/data"),
    (r"[=:] *-?\d+,\d", "Write decimals with a point, as in 1.5"),
    (r"[=:] *-?\.\d", "Write a zero before the point, as in 0.5"),
    (r"[=:] *(True|False|TRUE|FALSE|[Yy]es|[Nn]o)\b", "Write true or false, in lower case"),
    (r"^\s*(//|;)", "That is not a comment in this kind of file"),
    (r"[=:] *(?!true|false|null)[A-Za-z]", 'Put text in quotes, as in "liver"'),
)
# In "data\new\train", TOML and JSON read a line break and a tab.
_ESCAPE_IN_PATH = re.compile(r"[\b\t\f\r]|(?<=\w)\n(?=\w*([./\\]|$))")


def read_toml(path: Path) -> dict[str, Any]:
    """The values in a TOML file, or a refusal that names the line and the usual cause."""
    text = read_text(path)
    _refuse_decimal_commas(text, path)
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = int(match[1]) if (match := re.search(r"at line (\d+)", str(error))) else 0
        raise LaminaError(f"{path} is not valid TOML: {error}. {_fix(text, line)}.") from None
    _refuse_escapes({key: value for key, value in values.items() if key != "labels"}, path)
    return values


def read_json(path: Path) -> Any:
    """The value in a JSON file, or a refusal that names the line and the usual cause."""
    text = read_text(path)

    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        for key, value in pairs:
            if value is not values[key] and value != values[key]:
                raise LaminaError(f"{path} gives {key!r} twice. Keep one of the two.")
        return values

    try:
        return json.loads(text, object_pairs_hook=refuse_repeats)
    except (ValueError, RecursionError) as error:
        fix = _fix(text, getattr(error, "lineno", 0))
        if re.search(r",\s*$", text[: getattr(error, "pos", 0) + 1].rstrip("]}")):
            fix = "Remove the comma after the last item"
        raise LaminaError(f"{path} is not valid JSON: {error}. {fix}.") from None


def _fix(text: str, line: int) -> str:
    wrong = text.rstrip("\n").split("\n")[line - 1 :][:1] or [""]
    return next((fix for slip, fix in _SLIPS if re.search(slip, wrong[0])), "Correct that line")


def _refuse_escapes(value: object, path: Path) -> None:
    if isinstance(value, str) and _ESCAPE_IN_PATH.search(value) and " " not in value:
        raise LaminaError(
            f"{path} holds {value!r:.60}, in which a backslash was read as an escape. Write a "
            "path with forward slashes, as in C:/data."
        )
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_escapes(item, path)


def _refuse_decimal_commas(text: str, path: Path) -> None:
    """`[1,5, 2]` is valid TOML, but its commas are of two kinds."""
    lists = re.findall(r"^\s*(spacing_mm|scale)\s*=\s*\[([^\]#.]*)\]", text, re.MULTILINE)
    for key, numbers in lists:
        other_kind = re.search(r",\s+\d|;|\b0,", numbers) or numbers.count(",") > 2
        if re.search(r"\d,\d", numbers) and other_kind:
            raise LaminaError(
                f"{path} has {key} = [{numbers.strip()}], which seems to hold a decimal comma. "
                "Write decimals with a point, and a space after each comma: [1.5, 2]."
            )


class Settings(BaseModel):
    """Frozen, typed values that refuse unknown keys."""

    # Validators are built on first use, since a command needs few of them.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: object, origin: object) -> Self:
        """Validate `values`, or refuse with a sentence that names `origin` and the setting."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = []
            for fault in error.errors()[:5]:
                key = ".".join(map(str, fault["loc"]))
                if fault["type"] == "extra_forbidden":
                    faults.append(f"{key} is not a setting; correct its name or remove it")
                elif fault["type"] == "value_error":
                    faults.append(f"{key}{': ' if key else ''}{fault['ctx']['error']}")
                elif fault["type"] == "missing":
                    faults.append(f"{key} is missing")
                else:
                    faults.append(f"{key} is {fault['input']!r:.60} ({fault['msg'].lower()})")
            raise LaminaError(f"{origin}: {'; '.join(faults)}.") from None
