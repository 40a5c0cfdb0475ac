import subprocess
import sys

import pytest
import torch

from lamina import LaminaError, create_network
from lamina.cli import run
from lamina.networks import NETWORKS

# Counted on the authors' released models, with 9 classes and 1 channel.
PUBLISHED = [
    ("merit-cascaded", {}, 147_859_956),
    ("merit-cascaded", {"aggregation": "concatenate"}, 149_674_356),
    ("merit-cascaded", {"shared_decoder": False}, 147_859_956 + 18_479_291 + 9 * (1440 + 4)),
    ("merit-parallel", {}, 147_859_859),
    ("merit-cascaded-tiny", {}, 65_405_100),
    ("merit-parallel-tiny", {}, 65_405_035),
    ("maxvit-cascade", {}, 83_733_815),
    ("maxvit-cascade", {"sizes": [224]}, 82_618_343),
    ("maxvit", {}, 65_254_524),
    ("maxvit", {"sizes": [224]}, 64_139_052),
    ("lightreseg", {}, 3_306_955),
]


def count(name, **options):
    with torch.device("meta"):
        network = create_network(name, 9, pretrained=False, **options)
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(("name", "options", "parameters"), PUBLISHED)
def test_published_parameter_counts(name, options, parameters):
    assert count(name, **options) == parameters


def test_the_command_lists_every_network_with_its_true_size(capsys):
    sizes = {name: size for name, options, size in PUBLISHED if not options}
    sizes |= {
        name: count(name)
        for name in ("unet", "unet-3d", "merit-cascaded-mini", "merit-parallel-mini")
    }
    assert run(["networks"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    listed = {row[0]: row[1] for row in rows if row and row[0] in NETWORKS}
    assert listed == {name: f"{size:,}" for name, size in sizes.items()}


@pytest.mark.slow
def test_listing_needs_no_torch_and_lightreseg_no_timm():
    code = (
        "import sys, lamina.cli, lamina.networks as n; lamina.cli.run(['networks']);"
        "assert 'torch' not in sys.modules;"
        "n.fold_for_inference(n.create_network('lightreseg', 2)); assert 'timm' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("merit", {}, "no network 'merit'.*merit-cascaded"),
        ("lightreseg", {"channels": 0}, "channels=0"),
        ("lightreseg", {"sizes": [256]}, "no option 'sizes'.*dropout"),
        ("lightreseg", {"dropout": 1.5}, "dropout cannot be 1.5"),
        ("lightreseg", {"head": "linear"}, "head.*'plain'"),
        ("maxvit", {"sizes": [250]}, "sizes.*multiple of 32"),
        ("maxvit", {"sizes": [256, 224, 192]}, "sizes.*at most 2"),
        ("maxvit", {"head_weights": [0, 0, 0, 0]}, "head_weights"),
        ("maxvit", {"head_weights": [1, 1]}, "head_weights"),
        ("maxvit", {"backbone": "resnet19"}, "no backbone 'resnet19'"),
        ("maxvit", {"backbone": "resnet18.nothing"}, "no backbone"),
        ("maxvit", {"backbone": "hf-hub:timm/resnet18.a1_in1k"}, "no backbone"),
        ("maxvit", {"backbone": "test_vit"}, "strides 4, 8, 16 and 32"),
    ],
)
def test_refusals(name, options, message):
    with pytest.raises(LaminaError, match=message):
        create_network(name, 2, pretrained=False, **options)
