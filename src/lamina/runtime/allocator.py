# MOVED
from lamina.runtime.machine import keep_freed_memory as keep_freed_memory
from lamina.runtime.machine import without_collection as without_collection
