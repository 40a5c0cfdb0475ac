# MOVED
from lamina.datasets.listing import FOLDS_FILE as FOLDS_FILE
from lamina.datasets.listing import LABELLING_NOTES as LABELLING_NOTES
from lamina.datasets.listing import is_predictions as is_predictions
from lamina.datasets.listing import is_run as is_run
