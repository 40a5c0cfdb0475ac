"""The two scoring protocols, and the definitions that go out with every result."""

from typing import Literal

Protocol = Literal["standard", "paper"]
Unit = Literal["mm", "px"]

TOLERANCE = 2.0  # of surface Dice, in millimetres or pixels
OCT_TOLERANCE_MM = 0.01  # a whole retina is thinner than the usual tolerance

_COMMON = {
    "dice": "2|P∩T| / (|P| + |T|), over a whole picture, volume or frame",
    "dice_pooled": "Dice of the voxel counts summed over a patient's cases; the mean over labels, "
    "then over patients",
    "iou": "|P∩T| / (|P| + |T| − |P∩T|)",
    "recall": "|P∩T| / |T|, the pixel accuracy of one label",
    "pixel_accuracy": "the share of a case's labelled voxels that are right, with all background "
    "values as one class",
    "mean_pixel_accuracy": "the mean recall of the scored labels in a case's truth",
    "mean_surface_distance": "the mean distance from each voxel of either border to the other",
    "surface_dice": "the share of both borders' voxels within the tolerance of the other border",
    "boundary_error": "the mean absolute distance along columns between the predicted and the "
    "true boundary",
    "columns_out_of_order": "predicted columns in which a layer lies below a later layer",
    "mean": "each label's mean over cases, then the mean over labels",
    "interval": "95% percentile bootstrap that resamples patients",
}

DEFINITIONS: dict[str, dict[str, str]] = {
    "standard": {
        "hd95": "the larger of the two directed 95th percentiles between border voxels",
        "empty": "a missed label has Dice 0 and the scan's diagonal as its distances; a label "
        "that is absent but predicted has Dice 0 and no distances; one in neither mask is left out",
        **_COMMON,
    },
    "paper": {
        "hd95": "the 95th percentile of both directions pooled, between border voxels, in voxels",
        "empty": "a label that is absent but predicted has Dice 1; a label that is not predicted "
        "has Dice 0; both have HD95 0",
        **_COMMON,
    },
}

PAPER_NOTE = (
    "The paper protocol exists only to compare with the tables of MERIT and TransUNet. It rewards "
    "false and missed organs, and ignores spacing. Report the standard protocol."
)
