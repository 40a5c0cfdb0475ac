# MOVED
from lamina.datasets.dataset import check_outputs as check_outputs
