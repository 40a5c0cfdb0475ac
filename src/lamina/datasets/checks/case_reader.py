# MOVED
from lamina.datasets.checks.survey import guess_modality as guess_modality
