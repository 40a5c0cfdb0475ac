# MOVED
from lamina.formats.filenames import case_name as case_name
from lamina.formats.filenames import name_part as safe_name  # noqa: F401
from lamina.formats.table import ending as ending
