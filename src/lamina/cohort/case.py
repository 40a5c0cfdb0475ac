"""One case of a cohort, and the rules that give its `qc_status` and hold back its numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from lamina.core.errors import Affects, Finding
from lamina.datasets.case import Case

Status = Literal["failed", "flagged", "withheld", "excluded", "unreviewed", "corrected", "accepted"]
# From the least settled to the most.
STATUSES: tuple[Status, ...] = (
    "failed",
    "flagged",
    "withheld",
    "excluded",
    "unreviewed",
    "corrected",
    "accepted",
)
Ruling = Literal["accepted", "flagged", "excluded"]


@dataclass(frozen=True, kw_only=True, repr=False)
class CohortCase(Case):
    """A case with what the checks found and what readers decided.

    Its `label` is the file of the mask that counts: the correction, else the prediction.

    Attributes:
        findings: Everything that was found about the case.
        checks: Those of the findings that come from checks on results.
        decision: `accepted`, `flagged` or `excluded`, if a reader's decision is in force.
        corrected: Whether the mask that counts is a reader's correction.
        predicted: The file of the model's own mask.
        reader: Who made the decision, the correction or the note.
        note: The reader's note.
        frames: End-diastole and end-systole, counted from 1, if a reader chose them.
        edited_frames: The frames that a reader changed, counted from 1.
        review_score: From 0 to 1, higher for predictions to look at first.
        mask_digest: Identifies the file of the mask that counts.
        scan_digest: Identifies the scan.
        folder: The cohort's folder. It is None in a second reading, which stores no checks.
    """

    checks: tuple[Finding, ...] = ()
    decision: Ruling | None = None
    corrected: bool = False
    predicted: Path | None = None
    reader: str = ""
    note: str = ""
    frames: tuple[int, int] | None = None
    edited_frames: tuple[int, ...] = ()
    review_score: float | None = None
    mask_digest: str = ""
    scan_digest: str = ""
    folder: Path | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"<case {self.name}: {self.qc_status}>"

    @property
    def qc_status(self) -> Status:
        """One of `unreviewed`, `accepted`, `corrected`, `withheld`, `flagged`, `excluded` and
        `failed`."""
        if self.decision == "excluded":
            return "excluded"
        if self.label is None and not self.corrected:
            return "failed"
        if self.decision == "flagged":
            return "flagged"
        if not self._overruled or "all" in held_by(self.findings, overruled=True):
            return status_of(self.findings)
        return "corrected" if self.corrected else "accepted"

    @property
    def held(self) -> frozenset[Affects]:
        """The kinds of number that may not be written for this case."""
        if self.qc_status in ("excluded", "failed", "flagged"):
            return frozenset(["all"])
        return held_by(self.findings, self._overruled)

    def with_checks(self, checks: Iterable[Finding]) -> Self:
        """The case with these findings of the checks on results, in place of the stored ones."""
        new = tuple(dict.fromkeys(checks))
        others = (finding for finding in self.findings if finding not in self.checks)
        return replace(self, findings=tuple(dict.fromkeys((*others, *new))), checks=new)

    @property
    def _overruled(self) -> bool:
        return self.corrected or self.decision == "accepted"


def held_by(findings: Iterable[Finding], overruled: bool = False) -> frozenset[Affects]:
    """The kinds of number that `findings` hold back, before or after a reader overrules them."""
    severities = ("invalid",) if overruled else ("withhold", "invalid")
    return frozenset(finding.affects for finding in findings if finding.severity in severities)


def status_of(findings: Iterable[Finding]) -> Status:
    """The status of a mask on which no reader has ruled."""
    return "withheld" if held_by(findings) else "unreviewed"


def least_settled(statuses: Iterable[Status]) -> Status:
    """The status of a row that is made from several cases."""
    return min(statuses, key=STATUSES.index)
