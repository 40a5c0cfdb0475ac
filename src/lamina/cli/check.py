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
    from lamina import datasets
    from lamina.cohort import open_for_training
    from lamina.core.files import write_json
    from lamina.datasets.checks.result import LABEL_COLUMNS, as_json, in_words, label_rows
    from lamina.report.contact_sheet import default_sheet_path, write_contact_sheet

    dataset = open_for_training([data, *more], strict=False)
    for path, ending in ((json, ".json"), (sheet, ".png")):
        if path:
            dataset.check_output(path, ending)
    findings = datasets.check(dataset)

    for line in in_words(dataset, findings):
        say(line)
    if findings.summaries:
        table(LABEL_COLUMNS, label_rows(findings))
    for problem in findings.problems:
        say(f"{'Error' if problem.fatal else 'Warning'}: {problem.message}", error=True)
    if json:
        write_json(json, as_json(dataset, findings))
    sheet = sheet or default_sheet_path(dataset)
    if drawn := write_contact_sheet(dataset, findings, sheet):
        say(f"Look at {sheet}: it shows the masks of {drawn} of the cases over their scans.")
    if errors := sum(problem.fatal for problem in findings.problems):
        raise LaminaError(f"{data} cannot be trained on until its errors ({errors}) are mended.")
    say("No errors, but read the warnings above." if findings.problems else "No problems found.")
    return 0
