"""`lamina report`."""

from pathlib import Path


def report(predictions: Path, /, *, out: Path, truth: Path | None = None) -> int:
    """Write a read-only page of masks, statuses and numbers, to send to others.

    Parameters
    ----------
    predictions
        A folder that `lamina predict` wrote, or any data set or folder of masks.
    out
        The HTML file to write. Scans too large for one file go in a folder beside it.
    truth
        Reference masks to score against: a folder, paired by name, or a data set.
    """
    from lamina.cli.terminal import say
    from lamina.report import write_report

    written = write_report(predictions, out, truth)
    for message in written.problems:
        say(message, error=True)
    say(f"Wrote {written.page}. Open it in a browser.")
    if written.folder:
        say(f"Its scans are in {written.folder}; keep the two together.")
    return 1 if written.problems else 0
