# MOVED
from lamina.core.files import read_text as read_text
from lamina.core.text import some as some
