"""The text files of a data set."""

from collections.abc import Iterable
from pathlib import Path

from lamina.core.errors import LaminaError

MAX_TEXT_BYTES = 64 * 2**20  # a table of some 400,000 cases


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise LaminaError(
                f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MB for a table or "
                "description. Check that it is the right file."
            )
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise LaminaError(
            f'{path} is not UTF-8 text. Save it with that encoding ("CSV UTF-8" in a spreadsheet).'
        ) from None
    except OSError as error:
        raise LaminaError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def some(items: Iterable[object], limit: int = 6) -> str:
    """A list for a message, cut short if it is long."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
