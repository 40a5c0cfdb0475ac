"""Every kind of network, as small as it can be built."""

import torch
from torch import nn

from lamina import create_network

RESNET = {"backbone": "test_resnet", "sizes": [96, 64]}
VARIANTS = {
    "unet": ("unet", {}),
    "unet-resnet": ("unet", {"backbone": "resnet18", "widths": [8, 16, 64, 32]}),
    "lightreseg": ("lightreseg", {}),
    "lightreseg-plain": (
        "lightreseg",
        {"head": "plain", "position_embeddings": False, "maa_form": "mean"},
    ),
    "lightreseg-paper": ("lightreseg", {"maa_form": "paper", "transformer": False}),
    "lightreseg-bare": ("lightreseg", {"maa": False, "dropout": 0}),
    "maxvit": ("merit-cascaded", {"backbone": "maxvit_rmlp_pico_rw_256", "sizes": [64, 32]}),
    "mini": ("merit-cascaded-mini", {"sizes": [64, 32]}),
    "maxxvit": ("maxvit", {"backbone": "maxxvit_rmlp_nano_rw_256", "sizes": [64]}),
    "parallel": ("merit-parallel", {**RESNET, "interpolation": "bicubic"}),
    "concatenating": ("merit-cascaded", {**RESNET, "aggregation": "concatenate"}),
    "separate": ("merit-cascaded", {**RESNET, "shared_decoder": False, "interpolation": "area"}),
    "per-scale": ("merit-cascaded", {**RESNET, "per_scale_statistics": True, "sizes": [64, 96]}),
    "no-decoder": (
        "merit-cascaded",
        {**RESNET, "decoder": "none", "sizes": [64, 64], "interpolation": "nearest-exact"},
    ),
}


def build(variant, seed=0):
    """With 3 classes and 2 channels, and none of the zeros and ones that would hide a mistake."""
    torch.manual_seed(seed)
    name, options = VARIANTS[variant]
    network = create_network(name, 3, 2, pretrained=False, **options)
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.running_mean.normal_(std=0.2)
                module.running_var.uniform_(0.5, 2)
                if module.affine:
                    module.weight.uniform_(0.5, 1.5)[1::3] *= -1
                    module.bias.normal_(std=0.2)
        for key, parameter in network.named_parameters():
            if key.endswith(("alpha", "gamma")):
                parameter.uniform_(0.2, 0.5)
    return network


def images(rows=37, columns=50, batch=2):
    return torch.randn(batch, 2, rows, columns, generator=torch.Generator().manual_seed(1))


def assert_same_maps(ours, theirs, tolerance=1e-4):
    for a, b in zip(ours, theirs, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=tolerance * b.abs().max().item())
