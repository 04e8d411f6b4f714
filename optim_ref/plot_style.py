"""The shared matplotlib style: colours, fonts and panels."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import Any
from weakref import WeakKeyDictionary

import matplotlib
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from optim_ref.catalogue import get, papers
from optim_ref.definition import Algorithm

# Each colour has a contrast of 3:1 on white, and 4.5:1 after dark mode inverts its lightness. In
# both modes, every two stay distinct under protanopia and deuteranopia.
PALETTE = {
    "red": "#CA3506",
    "blue": "#006CC1",
    "green": "#01A176",
    "orange": "#D87B00",
    "purple": "#A735BD",
    "sky": "#1F9DD2",
    "wine": "#95144C",
    "grey": "#454545",
}
# The bands between a problem's level sets, from the lowest loss to the highest, and their outline
CONTOUR_COLORMAP = LinearSegmentedColormap.from_list(
    "contours", ["#FFFFFA", "#DDF4EA", "#B0DFEB", "#A3C2F0"]
)
CONTOUR_BAND_COLOURS = [to_hex(CONTOUR_COLORMAP(band / 13)) for band in range(14)]
CONTOUR_LINE_COLOUR = "#6F97C0"
# Algorithms that are usually plotted together have different colours. The default is red.
_ALGORITHMS_BY_COLOUR = {
    "grey": "sgd",
    "blue": "adam",
    "sky": "adamw",
    "wine": "galore mars rmsprop scion",
    "green": "adagrad adopt distributed_shampoo dog lars lookahead nesterov normuon radam signsgd",
    "orange": "adafactor heavy_ball shampoo svrg",
    "purple": "adabelief asgd ftrl nadam polar_express prodigy rprop soap sophia",
}

STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#333333",
    "axes.prop_cycle": cycler(color=list(PALETTE.values())),
    "axes.formatter.use_mathtext": True,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "lines.linewidth": 2,
    "lines.markersize": 4,
    "legend.fontsize": 9,
    "legend.edgecolor": "none",
    "legend.framealpha": 0.85,
    "legend.handlelength": 1.5,
    "image.cmap": "viridis",
    "figure.constrained_layout.use": True,
}

# In inches. A phone shows either at about 365 px, where the wide panel's labels are 9 px tall.
HALF_PANEL_SIZE = 3.8, 3.1
WIDE_PANEL_SIZE = 5.6, 3.1

# The interactive version of a panel, as (kind, JSON): "live" with the initial state of a live
# figure, "linked" with that of a linked figure, or "plotly" with a plotly figure
INTERACTIVE_STATES: WeakKeyDictionary[Axes, tuple[str, str]] = WeakKeyDictionary()


def colour(algorithm: str | Algorithm) -> str:
    """Return the algorithm's colour, which is the same on every page, as a hex string.

    Args:
        algorithm: An algorithm or its name.
    """
    name = get(algorithm).name
    matches = (key for key, names in _ALGORITHMS_BY_COLOUR.items() if name in names.split())
    return PALETTE[next(matches, "red")]


def find_label_colour(label: str) -> str | None:
    """Return the colour of the published algorithm whose name or title is `label`, if any."""
    colours = {key.lower(): colour(name) for name in papers() for key in (name, get(name).title)}
    return colours.get(label.lower()) or colours.get(label.lower().replace(" ", "_"))


def fill_colours(colours: Sequence[str | None]) -> list[str]:
    """Replace each None by a colour that is not in `colours`, until the palette runs out."""
    unused_colours = cycle(sorted(PALETTE.values(), key=colours.count))
    return [colour or next(unused_colours) for colour in colours]


def escape_mathtext(text: str) -> str:
    """Escape dollar signs, so that matplotlib does not parse `text` as mathtext."""
    return text.replace("$", r"\$")


def panel(alt: str, *, wide: bool = False, three_d: bool = False, **settings: Any) -> Axes:
    """Create a figure with one Axes, and apply the book's style to matplotlib's `rcParams`.

    Two panels are laid out side by side on a wide screen, and stacked on a narrow one.

    Args:
        alt: The alt text of the image.
        wide: Whether the panel fills the column, as a lone one should, instead of half of it.
        three_d: Whether to use a 3D projection.
        **settings: Passed to `Axes.set`, such as `xlabel`, `yscale` and `title`.
    """
    matplotlib.rcParams.update(STYLE)
    figure = Figure(figsize=WIDE_PANEL_SIZE if wide else HALF_PANEL_SIZE)
    figure.set_label(alt)
    ax = figure.add_subplot(projection="3d" if three_d else None)
    ax.set(**settings)
    return ax


def line(ax: Axes, algorithm: str | Algorithm, *data: ArrayLike, **style: Any) -> None:
    """Plot a line with the algorithm's title as its label, in the algorithm's colour.

    Args:
        ax: The Axes to draw on.
        algorithm: An algorithm or its name.
        *data: The y values, or the x and y values.
        **style: Passed to `Axes.plot`. It may override `label` and `color`.
    """
    ax.plot(*data, **{"label": get(algorithm).title, "color": colour(algorithm), **style})
