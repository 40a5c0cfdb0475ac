# MOVED
from lamina.training.sampling import Sampler as Sampler
