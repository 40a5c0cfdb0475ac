# MOVED
from lamina.cohort.writing import OutputFolder as OutputFolder
