# MOVED
from lamina.datasets.pairing import read_pair as read_pair
