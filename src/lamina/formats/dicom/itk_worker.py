"""A script that decodes FOLDER/0.dcm, 1.dcm, … to .npy files, and stops at the first that fails."""

import sys
from pathlib import Path

if __name__ == "__main__":
    import numpy as np
    import SimpleITK as sitk

    folder = Path(sys.argv[1])
    for number in range(int(sys.argv[2])):
        image = sitk.ReadImage(str(folder / f"{number}.dcm"), imageIO="GDCMImageIO")
        np.save(folder / "partial.npy", sitk.GetArrayViewFromImage(image))
        (folder / "partial.npy").rename(folder / f"{number}.npy")
