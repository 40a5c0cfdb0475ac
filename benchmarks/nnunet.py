"""Lamina beside nnU-Net, with the same split, cores and minutes. It needs Linux.

    python -m benchmarks.nnunet DATA OUT --minutes 10

Each tool trains and then segments the validation cases, and `lamina compare` scores both. With
`--only`, one tool runs; the table comes once OUT holds both. A finished side is not run again.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

from benchmarks.nnunet_data import Exchange
from lamina import LaminaError
from lamina.cli.terminal import say, table
from lamina.datasets import assign_splits, open_dataset
from lamina.datasets.splits import validation_digest

NNUNET = "nnunetv2==2.8.1"
TOOLS = {"nnunet": "nnU-Net", "lamina": "Lamina"}
CAVEAT = (
    "nnU-Net's own schedule is 250,000 steps on a GPU, and its published scores come from that; "
    "docs/results.md quotes them. Its preparation is not counted in its minutes. Lamina's is, and "
    "Lamina chooses its weights and clean-up on these validation cases, which flatters it a little."
)
# The allocator is set as `lamina` sets it.
KEEPING_MEMORY = {"MALLOC_MMAP_THRESHOLD_": 2**27, "MALLOC_TRIM_THRESHOLD_": 2**40}
# The modules that wait on the clock take the real one first.
ON_CPU_TIME = (
    "import queue, runpy, subprocess, threading, time; time.monotonic = time.process_time; "
    "runpy.run_module('lamina', run_name='__main__')"
)


def parse(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=lambda text: Path(text).resolve())
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", choices=TOOLS)
    parser.add_argument("--configuration", choices=("2d", "3d_fullres"), default="3d_fullres")
    parser.add_argument(
        "--cpu-time", action="store_true", help="count one core's CPU time, for a busy machine"
    )
    parser.add_argument(
        "--environment",
        type=Path,
        default=Path.home() / ".cache/lamina/nnunet",
        help="where nnU-Net is installed, or is to be",
    )
    arguments = parser.parse_args(argv)
    if arguments.cpu_time and arguments.cores != 1:
        parser.error("--cpu-time needs --cores 1, since waiting threads use CPU time too")
    if not 1 <= arguments.cores <= len(os.sched_getaffinity(0)) or not arguments.minutes > 0:
        parser.error("give some --minutes, and no more --cores than there are")
    return arguments


def timed(arguments: argparse.Namespace, *command: object, **variables: object) -> float:
    """Run a command on the allowed cores, and return its seconds, start-up included."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), arguments.cores)
    environment = os.environ | {key: str(value) for key, value in (threads | variables).items()}
    start = time.monotonic()
    process = subprocess.Popen(list(map(str, command)), env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise LaminaError(f"This failed: {' '.join(map(str, command))}")
    return usage.ru_utime + usage.ru_stime if arguments.cpu_time else time.monotonic() - start


def installed(environment: Path) -> Path:
    """The Python of an environment that has nnU-Net, on the PyTorch that Lamina runs on."""
    python = environment / "bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    torch = [f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "torchvision")]
    subprocess.run([python, "-m", "pip", "install", "--quiet", NNUNET, *torch], check=True)
    return python


def run_nnunet(arguments: argparse.Namespace, folder: Path) -> dict[str, object]:
    import torch

    from lamina.runtime.hardware import Hardware

    exchange, work = Exchange.of(arguments.data), folder / "work"
    python = installed(arguments.environment)
    exchange.export(work)
    bfloat16 = Hardware.choose("cpu").dtype == torch.bfloat16
    worker = [python, "-I", "-u", Path(__file__).with_name("nnunet_worker.py")]
    options = [work, arguments.configuration, arguments.minutes, arguments.cores]
    options += ["--cpu-time"] * arguments.cpu_time + ["--bfloat16"] * bfloat16
    variables = {f"nnUNet_{name}": work / name for name in ("raw", "preprocessed", "results")}
    variables |= KEEPING_MEMORY
    # Half the cores augment while it trains. On one core, the trainer does that itself.
    helpers = {"prepare": arguments.cores, "train": arguments.cores // 2, "predict": 1}
    seconds = {
        f"{stage}_seconds": timed(
            arguments, *worker, stage, *options, **variables, nnUNet_n_proc_DA=count
        )
        for stage, count in helpers.items()
    }
    exchange.restore(work / "predicted", folder / "masks")
    for copies in ("raw", "preprocessed", "predicted"):
        shutil.rmtree(work / copies)
    details = {"version": NNUNET, "configuration": arguments.configuration, "bfloat16": bfloat16}
    return details | json.loads((work / "trained.json").read_text()) | seconds


def run_lamina(arguments: argparse.Namespace, folder: Path) -> dict[str, object]:
    lamina = [sys.executable, *(("-c", ON_CPU_TIME) if arguments.cpu_time else ("-m", "lamina"))]
    data, run, on_cpu = arguments.data, folder / "run", ("--device", "cpu")
    training = ["train", data, "--out", run, "--minutes", arguments.minutes]
    predicting = ["predict", run, data, "--split", "valid", "--out", folder / "masks"]
    return {
        "train_seconds": timed(arguments, *lamina, *training, *on_cpu),
        "predict_seconds": timed(arguments, *lamina, *predicting, *on_cpu),
        "steps": json.loads((run / "summary.json").read_text())["step"],
    }


def report(data: Path, out: Path, sides: dict[str, dict]) -> None:
    command = ["compare", *(out / tool / "masks" for tool in sides), "--truth", data]
    command += [word for tool in sides for word in ("--name", TOOLS[tool])]
    command += ["--json", out / "comparison.json", "--figure", out / "comparison.png"]
    subprocess.run([sys.executable, "-m", "lamina", *command], check=True)
    methods = json.loads((out / "comparison.json").read_text())["methods"]
    rows = [
        (
            method["name"],
            f"{method['dice']:.3f}",
            side["steps"],
            f"{(side.get('prepare_seconds', 0) + side['train_seconds']) / 60:.1f}",
            f"{side['predict_seconds'] / side['terms']['scans']:.2f}",
        )
        for method, side in zip(methods, sides.values(), strict=True)
    ]
    table(["", "Dice", "Steps", "Preparing and training, minutes", "Seconds a scan"], rows)
    say(CAVEAT)


def main(argv: list[str] | None = None) -> None:
    arguments = parse(argv)
    dataset = assign_splits(open_dataset(arguments.data))
    terms = {key: getattr(arguments, key) for key in ("minutes", "cores", "cpu_time")}
    terms["split"] = validation_digest(dataset)
    terms["scans"] = sum(case.split == "valid" for case in dataset.cases)
    records = {tool: arguments.out / tool / "side.json" for tool in TOOLS}
    sides = {tool: json.loads(file.read_text()) for tool, file in records.items() if file.exists()}
    for tool, side in sides.items():
        if side["terms"] != terms:
            raise LaminaError(f"{records[tool]} was run with {side['terms']}, not {terms}.")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    for tool, run in (("nnunet", run_nnunet), ("lamina", run_lamina)):
        if tool not in sides and arguments.only in (None, tool):
            if records[tool].parent.exists():
                raise LaminaError(f"{records[tool].parent} is unfinished. Remove it, and rerun.")
            sides[tool] = {"terms": terms} | run(arguments, records[tool].parent)
            records[tool].write_text(json.dumps(sides[tool], indent=2))
    if len(sides) == len(TOOLS):
        report(arguments.data, arguments.out, {tool: sides[tool] for tool in TOOLS})


if __name__ == "__main__":
    try:
        main()
    except LaminaError as error:
        sys.exit(str(error))
