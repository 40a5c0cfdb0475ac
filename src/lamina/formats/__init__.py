"""Files to scans and masks, and back. Each format has a module, which loads on first use."""

from lamina.formats import colours, limits
from lamina.formats.endings import case_name, mask_ending
from lamina.formats.finding import Found, find_scans
from lamina.formats.reading import read_mask, read_scan
from lamina.formats.sniffing import is_scan_file
from lamina.formats.writing import write_mask, write_scan

__all__ = [
    "Found",
    "case_name",
    "colours",
    "find_scans",
    "is_scan_file",
    "limits",
    "mask_ending",
    "read_mask",
    "read_scan",
    "write_mask",
    "write_scan",
]
