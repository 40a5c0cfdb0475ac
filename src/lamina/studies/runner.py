"""Running a study: train each variant over seeds and folds, and compare validation scores."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from lamina.core.errors import LaminaError
from lamina.core.files import write_csv, write_json, write_text
from lamina.core.locking import lock_folder
from lamina.datasets import open_dataset
from lamina.model.file import build_network
from lamina.prediction import predict
from lamina.scoring import evaluate
from lamina.studies.comparison import Comparison, Outcome, compare
from lamina.studies.study_file import Study
from lamina.training.folder import RunFolder
from lamina.training.plan import Plan
from lamina.training.recipe import merged
from lamina.training.run import read_config, train
from lamina.training.watcher import Watcher


def run_study(
    file: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    minutes: float | None = None,
    epochs: int | None = None,
    seeds: Sequence[int] | None = None,
    config: str | Path | None = None,
    pretrained: bool = True,
    device: str = "auto",
    watch: Callable[[str], Watcher] = lambda title: Watcher(),
) -> list[Comparison]:
    """Do what `lamina study` does. A run's folder is named by its settings, so a rerun resumes."""
    study, out = Study.read(Path(file)), Path(out)
    if minutes is None and epochs is None:
        minutes, epochs = study.minutes, study.epochs
    shared = {
        "recipe": study.recipe,
        "minutes": minutes,
        "epochs": epochs,
        "pretrained": pretrained,
    }
    with lock_folder(out, "study"):
        runs: dict[str, dict[str, Outcome]] = {}
        for variant in study.expanded():
            outcomes = runs[variant.name] = {}
            for fold, seed in product(study.folds or (None,), seeds or study.seeds):
                settings = merged(variant.settings, read_config(config))
                arguments = shared | {"config": settings, "fold": fold, "seed": seed}
                identity = json.dumps(
                    [str(Path(data).resolve()), arguments], sort_keys=True, default=str
                )
                folder = out / hashlib.sha256(identity.encode()).hexdigest()[:10]
                title = f"{variant.name}, seed {seed}" + ("" if fold is None else f", fold {fold}")
                try:
                    outcomes[folder.name] = _outcome(
                        Path(data), folder, arguments, device, watch(title)
                    )
                except LaminaError as error:
                    raise LaminaError(f"{file}, {title}: {error}") from None
            table = compare(runs)
            write_csv(out / "results.csv", [f.name for f in fields(Comparison)], map(asdict, table))
        write_json(out / "results.json", {"title": study.title, "rows": list(map(asdict, table))})
    return table


def _outcome(
    data: Path, folder: Path, arguments: Mapping[str, Any], device: str, watcher: Watcher
) -> Outcome:
    record = folder / "outcome.json"
    if record.exists():
        return Outcome.model_validate_json(record.read_bytes())
    trained = train(data, folder, resume=True, device=device, watcher=watcher, **arguments)
    predictions = predict(trained.model, data, folder / "valid", split="valid", device=device)
    if predictions.failures:
        raise LaminaError(predictions.failures[0]["message"])
    scores = evaluate(predictions.folder, open_dataset(data, trained.info.provenance["benchmark"]))
    plan = RunFolder(folder).read_plan(resume=True)
    assert plan is not None
    parameters, multiply_adds = size_of(plan)
    outcome = Outcome(
        dice=scores.mean["dice"] or 0.0,
        patients={
            name: own["dice"] for name, own in scores.patients.items() if own["dice"] is not None
        },
        parameters=parameters,
        multiply_adds=multiply_adds,
        seconds=trained.seconds,
    )
    write_text(record, outcome.model_dump_json())
    return outcome


def size_of(plan: Plan) -> tuple[int, int]:
    """The network's parameters, and its multiply-adds on one patch, counted without computing."""
    with torch.device("meta"), torch.no_grad():
        network = build_network(plan.info).eval().requires_grad_(False)
        with FlopCounterMode(display=False) as counter:
            network(torch.empty(1, plan.info.preprocessing.channels, *plan.patch_shape))
    return sum(weight.numel() for weight in network.parameters()), counter.get_total_flops() // 2
