# MOVED
from lamina.runtime.hardware import saved_bytes as saved_bytes
from lamina.runtime.machine import is_out_of_memory as is_out_of_memory
from lamina.runtime.machine import spare_bytes as spare_bytes
