# MOVED
from lamina.core.text import some as some
