# MOVED
from lamina.runtime.hardware import times_transposed as times_transposed
