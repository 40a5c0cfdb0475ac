"""One of several processes, which records what it did. Arguments: DATA FOLDER."""

import hashlib
import json
import os
import sys
from pathlib import Path

from torch import distributed

import lamina
from lamina.training import loop, validation
from tests.training.settings import SMALL

data, folder = Path(sys.argv[1]), Path(sys.argv[2])
facts = {"validated": [], "runs": []}
run, prepared = loop.TrainingLoop.run, validation.read_frames


def watched_run(self, watcher):
    position = run(self, watcher)
    weights = b"".join(p.detach().contiguous().numpy().tobytes() for p in self.trainer.parameters)
    facts["runs"].append({"step": position.step, "weights": hashlib.sha256(weights).hexdigest()})
    facts["first_batch"] = float(self.training.batches()(0)[0].float().sum())
    return position


def watched_prepared(dataset, case, info):
    facts["validated"].append(case.name)
    return prepared(dataset, case, info)


loop.TrainingLoop.run, validation.read_frames = watched_run, watched_prepared
distributed.init_process_group("gloo")
lamina.train(data, folder / "timed", minutes=0.2, config=SMALL | {"batch": 1}, device="cpu")
volumes = {"network_options": {"widths": [16, 16]}, "patch": [32, 32], "validations": 0}
lamina.train(data, folder / "volumes", network="unet-3d", epochs=2, config=volumes, device="cpu")
facts["validated"].clear()
trained = lamina.train(data, folder / "counted", epochs=8, config=SMALL, device="cpu")
lamina.predict(trained.model, data, folder / "masks", device="cpu")
try:
    lamina.train(data, folder / "refused", config={"bach": 1}, device="cpu")
except lamina.LaminaError as error:
    facts["refusal"] = str(error)
(folder / f"{os.environ['RANK']}.json").write_text(json.dumps(facts))
distributed.destroy_process_group()
