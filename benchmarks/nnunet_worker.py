"""The part of `benchmarks.nnunet` that runs in nnU-Net's own environment, without Lamina.

nnU-Net keeps its plan, network, loss, augmentation and optimiser. To get the most from a few
minutes, it takes batches of two, its learning rate follows the clock, it spends nothing on
validation, and it computes in bfloat16 wherever Lamina does.
"""

import argparse
import json
import time
from pathlib import Path

STARTED = time.monotonic()
DATASET = "Dataset001_Benchmark"
BATCH = 2  # the least that its planner ever chooses


def prepare(arguments: argparse.Namespace) -> None:
    from nnunetv2.experiment_planning import plan_and_preprocess_api as api

    api.extract_fingerprints([1], num_processes=arguments.cores, verbose=False)
    plans = api.plan_experiments([1])
    api.preprocess([1], plans, [arguments.configuration], [arguments.cores])


def train(arguments: argparse.Namespace) -> None:
    import torch
    from nnunetv2.run.run_training import get_trainer_from_args

    def elapsed() -> float:
        return time.process_time() if arguments.cpu_time else time.monotonic() - STARTED

    torch.manual_seed(0)
    trainer = get_trainer_from_args(DATASET, arguments.configuration, 0, device=torch.device("cpu"))
    settings = trainer.configuration_manager
    planned_batch, settings.configuration["batch_size"] = settings.batch_size, BATCH
    trainer.on_train_start()
    if arguments.bfloat16:
        in_bfloat16(trainer.network)
    trainer.network.train()
    first, losses = elapsed(), []
    while (progress := (elapsed() - first) / (60 * arguments.minutes - first)) < 1:
        if progress < 0:
            raise SystemExit("nnU-Net took all the minutes to start. Give it more.")
        trainer.lr_scheduler.step(progress * trainer.num_epochs)
        losses.append(float(trainer.train_step(next(trainer.dataloader_train))["loss"]))
        if len(losses) % 50 == 0:
            print(f"{progress:.0%}: step {len(losses)}, loss {sum(losses[-50:]) / 50:.3f}")
    trainer.on_train_end()
    record = {
        "steps": len(losses),
        "batch": BATCH,
        "planned_batch": planned_batch,
        "patch": settings.patch_size,
        "model": trainer.output_folder_base,
    }
    (arguments.work / "trained.json").write_text(json.dumps(record))


def predict(arguments: argparse.Namespace) -> None:
    import torch
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(device=torch.device("cpu"), allow_tqdm=False)
    model = json.loads((arguments.work / "trained.json").read_text())["model"]
    predictor.initialize_from_trained_model_folder(model, (0,))
    if arguments.bfloat16:
        in_bfloat16(predictor.network)
    scans, out = arguments.work / "raw" / DATASET / "imagesTs", arguments.work / "predicted"
    out.mkdir(exist_ok=True)
    predictor.predict_from_files_sequential(str(scans), str(out))


def in_bfloat16(network) -> None:
    """nnU-Net mixes precisions on a GPU only. As there, the loss stays in float32."""
    import torch

    forward = torch.autocast("cpu", torch.bfloat16)(network.forward)

    def mixed(images):
        logits = forward(images)
        return [each.float() for each in logits] if isinstance(logits, list) else logits.float()

    network.forward = mixed


if __name__ == "__main__":
    stages = {stage.__name__: stage for stage in (prepare, train, predict)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=stages)
    parser.add_argument("work", type=Path)
    parser.add_argument("configuration")
    parser.add_argument("minutes", type=float)
    parser.add_argument("cores", type=int)
    parser.add_argument("--cpu-time", action="store_true")
    parser.add_argument("--bfloat16", action="store_true")
    parsed = parser.parse_args()
    stages[parsed.stage](parsed)
