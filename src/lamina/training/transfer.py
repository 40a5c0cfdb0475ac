# MOVED
from lamina.training.starting_model import transferred as transferred
