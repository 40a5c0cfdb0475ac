"""Files to scans and masks, and back. Each format has a module, which loads on first use."""

from lamina.formats import colours, limits
from lamina.formats.endings import case_name
from lamina.formats.finding import Found, find_scans
from lamina.formats.placing import MaskHeader
from lamina.formats.reading import files_of, read_mask, read_scan
from lamina.formats.sniffing import is_scan_file
from lamina.formats.table import format_of, mask_ending
from lamina.formats.writing import write_mask, write_per_label, write_scan

__all__ = [
    "Found",
    "MaskHeader",
    "case_name",
    "colours",
    "files_of",
    "find_scans",
    "format_of",
    "is_scan_file",
    "limits",
    "mask_ending",
    "read_mask",
    "read_scan",
    "write_mask",
    "write_per_label",
    "write_scan",
]
