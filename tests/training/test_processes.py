import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import lamina
from lamina.datasets import open_dataset
from lamina.model.file import read_info, read_weights

ROOT = Path(__file__).parents[2]
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has loaded torch")
def test_ten_kills_end_in_the_weights_of_an_unbroken_run(phantoms, tmp_path):
    def run(name, kills):
        arguments = [phantoms, tmp_path / name, "20", str(kills)]
        command = [sys.executable, "-m", "tests.training.killed", *arguments]
        return subprocess.check_output(command, cwd=ROOT, env=os.environ | ONE_THREAD, text=True)

    assert (run("unbroken", 0), run("broken", 10)) == ("0", "10")
    unbroken, broken = (tmp_path / name / "model.safetensors" for name in ("unbroken", "broken"))
    torch.testing.assert_close(read_weights(broken), read_weights(unbroken), rtol=0, atol=0)
    assert read_info(broken).validation == read_info(unbroken).validation


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_train_and_predict_as_one(phantoms, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data")
    table = (data / "cases.csv").read_text().splitlines()
    table = [row.replace("train", "valid") if "phantom08" in row else row for row in table]
    (data / "cases.csv").write_text("\n".join(row for row in table if "08_frame02" not in row))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    processes = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    processes |= {"GLOO_SOCKET_IFNAME": "lo", **ONE_THREAD}
    command = [sys.executable, "-m", "tests.training.member", data, tmp_path]
    members = [
        subprocess.Popen(command, cwd=ROOT, env=os.environ | processes | {"RANK": rank})
        for rank in "01"
    ]
    try:
        assert [member.wait(timeout=400) for member in members] == [0, 0]
    finally:
        for member in members:
            member.kill()

    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01")
    assert first["runs"] == second["runs"] and len(first["runs"]) == 3
    assert first["first_batch"] != second["first_batch"]
    valid = sorted(case.name for case in open_dataset(data).cases if case.split == "valid")
    assert sorted(first["validated"] + second["validated"]) == valid and len(valid) == 3
    validation = read_info(tmp_path / "counted" / "model.safetensors").validation
    alone = lamina.predict(tmp_path / "counted", data, tmp_path / "alone", split="valid")
    assert validation.cases == 3
    assert validation.dice == pytest.approx(
        lamina.evaluate(alone.folder, data).mean["dice"], abs=5e-3
    )
    masks = open_dataset(tmp_path / "masks").cases
    assert [c.name for c in masks] == [c.name for c in open_dataset(data).cases]
    assert all(case.label.exists() for case in masks)
    assert "bach" in first["refusal"] and first["refusal"] == second["refusal"]
