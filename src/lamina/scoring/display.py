# MOVED
from lamina.core.display import COLOURS as COLOURS
from lamina.core.display import FIGURE_ENDINGS as FIGURE_ENDINGS
from lamina.core.display import ONE_COLUMN_INCHES as ONE_COLUMN_INCHES
from lamina.core.display import TWO_COLUMNS_INCHES as TWO_COLUMNS_INCHES
from lamina.core.display import Cells as Cells
from lamina.core.display import check_figure_ending as check_figure_ending
from lamina.core.display import chosen_table as chosen_table
from lamina.core.display import counted as counted
from lamina.core.display import html_table as html_table
from lamina.core.display import journal_figure as journal_figure
from lamina.core.display import save_figure as save_figure
from lamina.core.display import to_frame as to_frame
from lamina.core.display import with_interval as with_interval
