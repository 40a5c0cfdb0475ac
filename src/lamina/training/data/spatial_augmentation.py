# MOVED
from lamina.training.augmentation import augment_geometry as augment_geometry
