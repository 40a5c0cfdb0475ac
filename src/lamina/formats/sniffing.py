# MOVED
from lamina.formats.filenames import HEAD_BYTES as HEAD_BYTES
from lamina.formats.filenames import is_dicom as is_dicom
from lamina.formats.filenames import is_dicom_file as is_dicom_file
from lamina.formats.filenames import is_hidden as is_hidden
