"""From masks to tables: volumes, cardiac function, retinal thickness, and the checks on them.

`measuring.measure` shows the whole flow. `cases` measures one mask, `tables` makes rows of many,
and `results` writes them. Nothing here needs torch.
"""

from lamina.measures.cases import CaseMeasures, measure_case
from lamina.measures.measuring import measure
from lamina.measures.results import Measurements
from lamina.measures.retinal import LayerCache
from lamina.measures.structured_report import write_structured_report
from lamina.measures.tables import check_mask, related_cases, tabulate

__all__ = [
    "CaseMeasures",
    "LayerCache",
    "Measurements",
    "check_mask",
    "measure",
    "measure_case",
    "related_cases",
    "tabulate",
    "write_structured_report",
]
