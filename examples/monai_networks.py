"""A MONAI network for Lamina to train. `monai_study.toml` names it as monai_networks:unet."""

from monai.networks.nets import UNet


def unet(classes, channels, widths=(16, 32, 64, 128), spatial_dims=2):
    """Lamina gives the first two arguments. The others can be set in `network_options`."""
    strides = [2] * (len(widths) - 1)
    return UNet(spatial_dims, channels, classes, widths, strides, num_res_units=2)
