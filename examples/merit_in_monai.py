"""Lamina's MERIT in a plain MONAI loop: `python examples/merit_in_monai.py DATA [EPOCHS]`."""

import sys

import torch
from monai.data import DataLoader
from monai.inferers import sliding_window_inference
from monai.losses import DiceCELoss
from monai.metrics import DiceMetric

import lamina

data, epochs = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 20
torch.manual_seed(0)

patches = lamina.Patches(data, config={"patch": [64, 64]})  # or any Dataset of your own
network = lamina.create_network(
    "merit-cascaded-mini",
    patches.classes,
    patches.channels,
    sizes=[64, 32],
    per_scale_statistics=True,
)
loss = lamina.MutationLoss(loss=DiceCELoss(to_onehot_y=True, softmax=True))
optimiser = torch.optim.AdamW(network.parameters(), lr=3e-3)

for _ in range(epochs):
    for images, target in DataLoader(patches, batch_size=4, drop_last=True):
        optimiser.zero_grad()
        loss(network(images), target[:, None]).backward()  # over all 15 subsets of the four maps
        optimiser.step()

network.eval()
dice = DiceMetric(include_background=False, num_classes=patches.classes)
with torch.no_grad():
    for slices, target in patches.validation():
        logits = sliding_window_inference(slices, (64, 64), 8, network.logits)
        dice(logits.argmax(1)[None, None], target[None, None])  # the slices, as one volume
print(f"Validation Dice {dice.aggregate().item():.3f}")
