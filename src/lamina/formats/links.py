# MOVED
from lamina.formats.filenames import dangling_message as dangling_message
from lamina.formats.filenames import is_dangling as is_dangling
