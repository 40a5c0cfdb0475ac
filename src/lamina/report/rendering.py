# MOVED
from lamina.viewer.templates import ASSETS as ASSETS
from lamina.viewer.templates import templates as templates
