import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import save_file

from lamina import LaminaError, create_network

MAXVIT = "maxvit_rmlp_pico_rw_256"


@pytest.fixture
def hub(monkeypatch):
    """Files by repository and name. Anything else fails as it does on a machine that is offline."""
    files = {}

    def download(repository, name):
        if (repository, name) not in files:
            raise ConnectionError
        return files[repository, name]

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return files


def saved(name, folder, **settings):
    model = timm.create_model(name, **settings).eval()
    save_file(model.state_dict(), folder / f"{name}.safetensors")
    return model, str(folder / f"{name}.safetensors")


def backbone(name, **options):
    return create_network("maxvit", 2, backbone=name, sizes=[64], **options).backbones[0].eval()


@pytest.mark.parametrize("name", [MAXVIT, "test_resnet"])
@torch.no_grad()
def test_a_local_file_gives_timm_s_own_deepest_map(name, tmp_path, hub):
    model, path = saved(name, tmp_path, **({"img_size": 64} if name == MAXVIT else {}))
    images = torch.randn(1, 3, 64, 64)
    maps = backbone(name, weights=[path])(images)
    assert [each.shape[-1] for each in maps] == [2, 4, 8, 16]
    torch.testing.assert_close(maps[0], model.forward_features(images))


def test_weights_come_from_the_hub_by_default(tmp_path, hub):
    model, hub["timm/test_resnet.r160_in1k", "model.safetensors"] = saved("test_resnet", tmp_path)
    assert backbone("test_resnet").body.layer4[0].conv1.weight.equal(model.layer4[0].conv1.weight)


def test_no_hub_is_a_refusal_that_names_the_way_out(hub):
    with pytest.raises(LaminaError, match=r"maxxvit_rmlp_small_rw_256\.sw_in1k.*pretrained=False"):
        create_network("merit-cascaded", 2)


def test_rebuilding_needs_neither_the_hub_nor_the_files(hub):
    assert backbone("test_resnet", pretrained=False, weights=["gone.safetensors"]).widths


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_another_model_s_weights_are_refused(name, tmp_path):
    _, path = saved("test_convnext", tmp_path)
    with pytest.raises(LaminaError, match=f"test_convnext.safetensors does not hold .* {name}"):
        backbone(name, weights=path)


def test_missing_files_and_other_formats_are_refused(tmp_path):
    (tmp_path / "weights.pth").write_bytes(b"PK\x03\x04 as torch.save begins")
    for name in "weights.pth", "gone.safetensors":
        with pytest.raises(LaminaError, match=f"{name} cannot be read.*pretrained=False"):
            backbone("test_resnet", weights=str(tmp_path / name))
    with pytest.raises(LaminaError, match="2 files for the sizes"):
        backbone("test_resnet", weights=["a", "b"])


@pytest.mark.parametrize(
    "name", ["test_convnext", "test_efficientnet", "swin_tiny_patch4_window7_224"]
)
def test_other_families_fit_and_leave_no_parameter_idle(name):
    network = backbone(name, pretrained=False)
    maps = network(torch.randn(2, 3, 64, 64))
    assert [each.shape[1:] for each in maps] == [
        (width, side, side) for width, side in zip(network.widths, (2, 4, 8, 16), strict=True)
    ]
    maps[0].sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "stages"), [("resnet18", 5), ("resnet34", 3), ("resnet50", 3)])
def test_the_u_net_s_resnet_gives_the_maps_of_timm_s(name, stages, tmp_path):
    model = timm.create_model(name, zero_init_last=False).eval()
    save_file(model.state_dict(), tmp_path / "weights.safetensors")
    options = {"backbone": name, "widths": [8] * (stages + 1)}
    network = create_network("unet", 2, weights=tmp_path / "weights.safetensors", **options)
    grey = torch.rand(1, 1, 64, 32)
    with torch.no_grad():
        wanted = model.forward_intermediates(grey.expand(1, 3, 64, 32), intermediates_only=True)
        for own, theirs in zip(network.eval().backbone(grey), wanted[:stages], strict=True):
            torch.testing.assert_close(own, theirs, rtol=1e-4, atol=1e-4)
