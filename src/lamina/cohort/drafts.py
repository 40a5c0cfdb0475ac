# MOVED
from lamina.cohort.writing import Draft as Draft
