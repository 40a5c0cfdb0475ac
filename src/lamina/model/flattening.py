# MOVED
from lamina.model.preprocessing import Band as Band
from lamina.model.preprocessing import centre_line as centre_line
