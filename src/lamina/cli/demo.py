"""`lamina demo`."""

from pathlib import Path

from lamina.cli.terminal import say


def demo(*, out: Path = Path("lamina-demo"), minutes: float = 1.0, practice: bool = False) -> int:
    """Train, predict, score and report on synthetic scans.

    Parameters
    ----------
    out
        A new folder for the phantoms, the model, the masks and the report.
    minutes
        How long to train.
    practice
        Only write the tutorial's practice study, and train nothing.
    """
    say("These scans are synthetic phantoms of a heart. Their scores say nothing of real scans.")
    if practice:
        from lamina.phantoms.practice import write_practice_study

        write_practice_study(out)
        say(f"{out} holds a DICOM export/, data/ to train on, and new scans/ with their answers/.")
        return 0
    from lamina.cli.training_view import TrainingView, show_result
    from lamina.demo import run_demo

    with TrainingView() as view:
        result = run_demo(out, minutes, view)
    show_result(result.trained)
    mean = result.scores.mean
    say(
        f"On {len(result.scores.cases)} unseen phantoms: Dice {mean['dice']:.3f}, "
        f"HD95 {mean['hd95']:.1f} {result.scores.unit}"
    )
    say(f"Overlay: {result.picture}")
    say(f"Report:  {result.report} (open it in a browser)")
    say(f"To teach a model by drawing, run: lamina label {out / 'phantoms' / 'images'}")
    return 0
