"""Names and lists as text: comparing them, sorting them, and making them safe as file names."""

import re
import unicodedata
from collections.abc import Iterable

MAX_NAME_BYTES = 180  # leaves room for an ending and a scratch prefix within the usual 255

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d|con(in|out)\$) *(\.|$)", re.IGNORECASE)


def some(items: Iterable[object], limit: int = 6) -> str:
    """A list for a message, cut short if it is long."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def composed(name: str) -> str:
    """`name` with its accents as they are typed. A Mac stores each apart from its letter."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """`name` as a file system that ignores case and the composition of accents sees it."""
    return composed(name).casefold()


def natural(text: object) -> list[object]:
    """A key that sorts scan2 before scan10."""
    parts = re.split(r"([0-9]{1,30})", str(text))
    return [[int(part) if n % 2 else part for n, part in enumerate(parts)], str(text)]


def safe_name(name: str) -> str:
    """`name` as one visible file name, on any system."""
    name = _UNSAFE.sub("_", name).encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip(". ")
    return f"_{name}" if _WINDOWS_DEVICE.match(name) else name or "case"
