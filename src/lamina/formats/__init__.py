"""Files to scans and masks, and back. Each format has a module, which loads on first use."""

from lamina.core.description import MaskHeader
from lamina.core.scan import LabelMap, Scan
from lamina.formats import limits
from lamina.formats.discovery import find_scans
from lamina.formats.filenames import Found, case_name, is_scan_file
from lamina.formats.reading import as_mask, as_scan, files_of, read_mask, read_scan
from lamina.formats.table import format_of, mask_ending
from lamina.formats.writing import write_mask, write_per_label, write_scan

__all__ = [
    "Found",
    "LabelMap",
    "MaskHeader",
    "Scan",
    "as_mask",
    "as_scan",
    "case_name",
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
