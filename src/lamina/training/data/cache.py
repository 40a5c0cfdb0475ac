# MOVED
from lamina.training.cache import Cache as Cache
from lamina.training.cache import Volume as Volume
