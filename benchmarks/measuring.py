"""`lamina measure --out` on a reviewed cohort, and on one of ten times the cases."""

import argparse
import shutil
import tempfile
from pathlib import Path

import lamina
from benchmarks.command import run_lamina
from lamina.cli.terminal import table
from lamina.phantoms import write_phantoms


def write_cohort(folder: Path, phantoms: Path, cases: int) -> Path:
    """Phantoms' masks as predictions: two visits of two frames a patient, a tenth flagged."""
    lines = ["case,image,label,status,review_score,patient,visit,arm"]
    (folder / "scans").mkdir(parents=True)
    for number in range(cases):
        patient, visit, frame = number // 4, number // 2 % 2 + 1, number % 2 + 1
        name, source = (
            f"p{patient}_v{visit}_frame0{frame}",
            f"phantom0{patient % 8 + 1}_frame0{frame}",
        )
        shutil.copy(phantoms / f"images/{source}.nii.gz", folder / f"scans/{name}.nii.gz")
        shutil.copy(phantoms / f"labels/{source}.nii.gz", folder / f"{name}.nii.gz")
        lines.append(f"{name},scans/{name}.nii.gz,{name}.nii.gz,ok,0.1,p{patient},V{visit},drug")
    (folder / "cases.csv").write_text("\n".join(lines))
    shutil.copy(phantoms / "dataset.toml", folder)
    cohort = lamina.open_cohort(folder)
    with cohort.writing():
        for case in cohort.cases[::10]:
            cohort.flag(case.name, reader="AB")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2000)
    cases, rows = parser.parse_args().cases, []
    with tempfile.TemporaryDirectory() as scratch:
        phantoms = write_phantoms(Path(scratch, "phantoms"), 8, margin_slices=1)
        for count in (cases // 10, cases):
            masks = write_cohort(Path(scratch, str(count)), phantoms, count)
            cost = run_lamina(
                "measure", masks, "--out", Path(scratch, f"results{count}"), threads=1
            )
            each_ms = 1000 * cost.cpu_seconds / count
            rows.append(
                [count, f"{cost.cpu_seconds:.1f}", f"{each_ms:.1f}", cost.peak_bytes // 10**6]
            )
    table(["Cases", "CPU, s", "CPU a case, ms", "Peak MB"], rows)


if __name__ == "__main__":
    main()
