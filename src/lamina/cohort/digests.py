# MOVED
from lamina.cohort.records import mask_digest as mask_digest
from lamina.cohort.records import scan_digest as scan_digest
