# MOVED
from lamina.viewer.stack import Stack as Stack
