# MOVED
from lamina.runtime.hardware import Graphs as Graphs
from lamina.runtime.hardware import own_stream as own_stream
