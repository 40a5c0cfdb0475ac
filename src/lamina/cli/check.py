"""`lamina check`."""

from pathlib import Path

from lamina.cli.terminal import say, table
from lamina.core.errors import LaminaError


def check(data: Path, /, *more: Path, json: Path | None = None, sheet: Path | None = None) -> int:
    """Say what a data set holds, list its problems, and draw its masks over its scans.

    Parameters
    ----------
    data
        A data set's folder, or a cases.csv.
    more
        Further data, checked together with it as `train` would join them.
    json
        Also write the findings to this file.
    sheet
        Where to save the contact sheet, a PNG. By default NAME-check.png in the current folder.
    """
    from lamina.cohort import opening
    from lamina.core.files import write_json
    from lamina.datasets.checks.result import LABEL_COLUMNS, as_json, in_words, label_rows
    from lamina.datasets.dataset import check_outputs
    from lamina.report.contact_sheet import default_sheet_path, write_contact_sheet

    outputs = [(path, ending) for path, ending in ((json, ".json"), (sheet, ".png")) if path]
    for path, ending in outputs:
        if path.suffix.lower() != ending:
            raise LaminaError(f"{path} does not end in {ending}. Give a name that does.")
    result = opening.check([data, *more])
    check_outputs([path for path, _ in outputs], [result.dataset])

    for line in in_words(result):
        say(line)
    if result.summaries:
        table(LABEL_COLUMNS, label_rows(result))
    for problem in result.problems:
        say(str(problem), error=True)
    if json:
        write_json(json, as_json(result))
    sheet = sheet or default_sheet_path(result.dataset)
    if drawn := write_contact_sheet(result.dataset, result, sheet):
        say(f"Look at {sheet}: it shows the masks of {drawn} of the cases over their scans.")
    if errors := len(result.errors):
        raise LaminaError(f"{data} cannot be trained on until its errors ({errors}) are mended.")
    say("No errors, but read the warnings above." if result.problems else "No problems found.")
    return 0
