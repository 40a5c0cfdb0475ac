"""A MaxViT (Tu et al., ECCV 2022) small enough to train from random weights on a CPU.

It has one block at each of three stages, and its stem's output is the finest of its four maps. On
an image of half the side, its maps and attention windows thus have the full MaxViT's sizes.
"""

from timm.models.maxxvit import MaxxVit, MaxxVitCfg, MaxxVitConvCfg, MaxxVitTransformerCfg

MINI = "mini"


def mini_maxvit(size: int) -> MaxxVit:
    config = MaxxVitCfg(
        stem_width=(16, 16),
        embed_dim=(32, 64, 96),
        depths=(1, 1, 1),
        block_type=("M", "M", "M"),  # MBConv, then window attention, then grid attention
        conv_cfg=MaxxVitConvCfg(expand_ratio=2, expand_output=False, act_layer="relu"),
        transformer_cfg=MaxxVitTransformerCfg(
            expand_ratio=2, expand_first=False, partition_ratio=16
        ),
    )
    return MaxxVit(config, img_size=size, num_classes=0)
