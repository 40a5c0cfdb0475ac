# MOVED
from lamina.datasets.opening import is_dataset as is_dataset
from lamina.datasets.opening import recognise as recognise
