"""The book's plot style, and the plotting functions that its pages share."""

from optim_ref.figures.assertions import assume_original_settings
from optim_ref.figures.display import show, table
from optim_ref.figures.interactive import live
from optim_ref.figures.linked.figure import LinkedFigure
from optim_ref.figures.linked.model import Axis, Parameter, Run, View
from optim_ref.figures.planes import contours, path, paths
from optim_ref.figures.worst_case import plot_worst_case
from optim_ref.plot_style import PALETTE, colour, line, panel

__all__ = [
    "PALETTE",
    "Axis",
    "LinkedFigure",
    "Parameter",
    "Run",
    "View",
    "assume_original_settings",
    "colour",
    "contours",
    "line",
    "live",
    "panel",
    "path",
    "paths",
    "plot_worst_case",
    "show",
    "table",
]
