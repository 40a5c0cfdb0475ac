"""Settings and data that keep test runs short."""

import numpy as np
from PIL import Image

SMALL = {
    "network": "unet",
    "network_options": {"widths": [16, 16, 32]},
    "patch": [32, 32],
    "batch": 8,
    "learning_rate": 0.01,
    "validations": 2,
    "quantise": False,
}
SMALL_TOML = """
network = "unet"
network_options.widths = [16, 16, 32]
patch = [32, 32]
quantise = false
"""


def write_layers(folder, count=8, turn=lambda picture: picture):
    """Pictures of three wavy layers, with the labels 5, 100 and 201 from the top."""
    random = np.random.default_rng(0)
    rows, columns = np.indices((48, 56))
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    for n in range(count):
        depth = rows - 12 - 4 * np.sin(columns / 9 + n)
        index = np.digitize(depth, [0, 6, 13, 21])
        image = np.array([20, 200, 90, 150, 30])[index] + random.normal(0, 8, index.shape)
        labels = np.array([0, 5, 100, 201, 0])[index]
        for name, picture in (("images", image.clip(0, 255)), ("labels", labels)):
            Image.fromarray(turn(picture).astype(np.uint8)).save(folder / name / f"eye{n}.png")
    (folder / "dataset.toml").write_text('modality = "oct"\nlayers = [5, 100, 201]\n')
    return folder
