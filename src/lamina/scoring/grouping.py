# MOVED
from lamina.scoring.statistics import grouped as grouped
