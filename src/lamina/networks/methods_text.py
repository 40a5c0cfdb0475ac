"""Each kind of network in the words of a methods section, and the papers to cite.

Each function takes the network's options and whether its backbone began pretrained. A key of
`PAPERS` in square brackets is a citation.
"""

from collections.abc import Mapping
from typing import Any

Options = Mapping[str, Any]

PAPERS: Mapping[str, str] = {
    "unet": "Ronneberger O, Fischer P, Brox T. U-Net: convolutional networks for biomedical image "
    "segmentation. MICCAI 2015. arXiv:1505.04597.",
    "unet-3d": "Çiçek Ö, et al. 3D U-Net: learning dense volumetric segmentation from sparse "
    "annotation. MICCAI 2016. arXiv:1606.06650.",
    "resnet": "He K, et al. Deep residual learning for image recognition. CVPR 2016. "
    "arXiv:1512.03385.",
    "resnet-weights": "Wightman R, et al. ResNet strikes back: an improved training "
    "procedure in timm. 2021. arXiv:2110.00476.",
    "maxvit": "Tu Z, et al. MaxViT: multi-axis vision transformer. ECCV 2022. arXiv:2204.01697.",
    "merit": "Rahman MM, Marculescu R. Multi-scale hierarchical vision transformer with cascaded "
    "attention decoding for medical image segmentation. MIDL 2023.",
    "lightreseg": "He X, et al. Lightweight retinal layer segmentation with global reasoning. "
    "IEEE Transactions on Instrumentation and Measurement, 2024.",
    "dice": "Milletari F, et al. V-Net: fully convolutional neural networks for "
    "volumetric medical image segmentation. 3DV 2016. arXiv:1606.04797.",
    "muon": "Jordan K, et al. Muon: an optimizer for hidden layers in neural networks. 2024. "
    "https://kellerjordan.github.io/posts/muon/",
    "adamw": "Loshchilov I, Hutter F. Decoupled weight decay regularization. ICLR 2019. "
    "arXiv:1711.05101.",
    "adam": "Kingma DP, et al. Adam: a method for stochastic optimization. ICLR 2015. "
    "arXiv:1412.6980.",
}


def unet(options: Options, pretrained: bool) -> str:
    words = "a two-dimensional residual U-Net [unet]"
    if backbone := options.get("backbone"):
        words += f" with the first stages of {backbone} [resnet] as its encoder"
        words += ", pretrained on ImageNet [resnet-weights]" * pretrained
    return words


def unet_3d(options: Options, pretrained: bool) -> str:
    return "a three-dimensional residual U-Net [unet-3d]"


def own(options: Options, pretrained: bool) -> str:
    return "our own design"


def lightreseg(options: Options, pretrained: bool) -> str:
    return "LightReSeg [lightreseg]"


def merit(options: Options, pretrained: bool) -> str:
    size, scales = options.get("backbone", "small"), len(options.get("sizes", (256, 224)))
    backbone = f"{size} MaxViT [maxvit]" if size in ("small", "tiny", "mini") else size
    trained = ", pretrained on ImageNet" * (pretrained and size != "mini")
    if scales == 2:
        kind = "cascaded" if options.get("cascaded", True) else "parallel"
        return f"{kind} MERIT [merit] on two {backbone} backbones{trained}"
    decoded = options.get("decoder", "cascade") == "cascade"
    return f"a {backbone} backbone{' under the decoder of MERIT [merit]' * decoded}{trained}"
