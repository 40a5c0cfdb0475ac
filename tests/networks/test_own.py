"""A user's own network, and the papers' parts on other encoders' maps."""

import sys

import pytest
import torch
from torch import nn

from lamina import LaminaError, create_network
from lamina.networks import MAA, Cascade, fold_for_inference, rebuild_network


class Staged(nn.Module):
    """Gives a map at stride 4 and one at stride 1, and takes only multiples of 4."""

    multiple = 4

    def __init__(self, classes, channels, dims=2):
        super().__init__()
        conv = nn.Conv2d if dims == 2 else nn.Conv3d
        self.fine, self.coarse = conv(channels, classes, 1), conv(channels, classes, 4, 4)

    def forward(self, images):
        assert not any(side % 4 for side in images.shape[2:])
        return self.coarse(images), self.fine(images)


@pytest.mark.parametrize("size", [(13, 18), (5, 13, 18)])
def test_any_size_is_padded_and_cropped_in_place(size):
    network = create_network(Staged, 3, 2, dims=len(size))
    images = torch.randn(2, 2, *size)
    nn.init.zeros_(network.module.coarse.weight)
    nn.init.ones_(network.module.coarse.bias)
    assert network.volumetric == (len(size) == 3)
    for each in network, fold_for_inference(network):
        torch.testing.assert_close(each.logits(images), network.module.fine(images) + 1)


def test_a_recorded_name_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "laid_nets.py").write_text(
        "from torch import nn\ndef Net(classes, channels): return nn.Conv2d(channels, classes, 1)"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for asked, message in (None, "imports no code"), (Staged, "not tests"), ("unet", "not unet"):
        with pytest.raises(LaminaError, match=message):
            rebuild_network("laid_nets:Net", asked, 2)
    assert "laid_nets" not in sys.modules
    assert rebuild_network("laid_nets:Net", "laid_nets:Net", 2).module.out_channels == 2
    assert rebuild_network("__main__:Staged", Staged, 2).is_own  # it moved out of a notebook


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ("absent_nets:Net", "cannot be imported: No module named 'absent_nets'"),
        ("torch.nn:Net", "has no attribute 'Net'"),
        ("nets.py:Net", "write mynets:Net"),
        (nn.Conv2d, r"cannot be called with \(classes, channels\).*kernel_size"),
        (nn.Identity(), "Give a name, or the class"),
        (lambda classes, channels: classes, "gives a int"),
        (lambda classes, channels: nn.Conv2d(1, 5, 1), r"gives \[\[1, 5, 32, 32\]\].*batch, 2,"),
    ],
)
def test_refusals(network, message):
    with pytest.raises(LaminaError, match=message):
        create_network(network, 2)(torch.zeros(1, 1, 32, 32))


@pytest.mark.parametrize("sizes", [[(25, 19), (13, 10), (4, 4)], [(3, 9, 9), (3, 5, 5), (2, 3, 3)]])
@pytest.mark.parametrize("aggregation", ["add", "concatenate"])
def test_cascade_decodes_any_maps_in_either_order(sizes, aggregation):
    widths, dims = [1, 6, 20], len(sizes[0])
    maps = [torch.randn(2, width, *size) for width, size in zip(widths, sizes, strict=True)]
    decoder = Cascade(widths, aggregation, spatial_dims=dims)
    reversed_decoder = Cascade(widths[::-1], aggregation, spatial_dims=dims)
    reversed_decoder.load_state_dict(decoder.state_dict())
    decoded = decoder(maps)
    assert [each.shape for each in decoded] == [each.shape for each in maps[::-1]]
    torch.testing.assert_close(reversed_decoder(maps[::-1]), decoded)
    with pytest.raises(LaminaError, match=r"\[1, 6, 20\] channels, the coarsest last"):
        decoder(maps[::-1])


def test_maa_on_a_volume_follows_its_formula():
    maa, maps = MAA(3, spatial_dims=3).double(), torch.randn(2, 3, 4, 5, 6).double()
    nn.init.uniform_(maa.alpha)
    local = maa.local(maps)
    branches = [each.flatten(2) for each in (local, *(strip(local) for strip in maa.strips))]
    attended = [
        x + a * (-x @ x.mT).softmax(-1) @ x for x, a in zip(branches, maa.alpha, strict=True)
    ]
    expected = maps * maa.mix(torch.cat(attended, 1)[..., None]).view_as(maps)
    torch.testing.assert_close(maa(maps), expected)


def test_the_volume_network_upsamples_outside_autocast(monkeypatch):
    # CUDA's autocast turns nearest upsampling into float32.
    interpolate, cast = nn.functional.interpolate, []

    def watched(*arguments, **options):
        cast.append(torch.is_autocast_enabled("cpu"))
        return interpolate(*arguments, **options)

    monkeypatch.setattr(nn.functional, "interpolate", watched)
    with torch.autocast("cpu"):
        create_network("unet-3d", 2, widths=[4, 8])(torch.zeros(2, 1, 4, 4, 4))
    assert cast == [False]
