"""The data of a linked figure. live/scripts/linked_types.d.ts declares the same schema."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_hex

from optim_ref.definition import Algorithm
from optim_ref.figures.linked.formulas import NamedFormula, parse_named_formula

# The variables that have a value at each step of a run
STEP_VARIABLES = ("t", "x", "y", "dx", "dy", "gx", "gy", "loss")
# The lengths of each style's dashes and gaps, in line widths
_GUIDE_DASHES: dict[str, list[float]] = {"solid": [], "dashed": [5, 3], "dotted": [1.5, 2.5]}
_MAP_COLORMAP = LinearSegmentedColormap.from_list(
    "map", ["#0B4F9E", "#2685BD", "#55B6CF", "#9AD8C0", "#D3EECB", "#F5FBEE"], 32
)


@dataclass(frozen=True)
class Axis:
    """The label and range of an axis, a colour scale or a slider.

    Args:
        label: Plain text.
        low: The lower limit.
        high: The upper limit.
        log: Whether the scale is logarithmic.
    """

    label: str
    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        lower_bound = 0 if self.log else -math.inf
        if not lower_bound < self.low < self.high < math.inf:
            raise ValueError(
                f"{self.label!r} needs {lower_bound} < low < high < inf, "
                f"got low={self.low}, high={self.high}"
            )

    def interpolate(self, fractions: Any) -> Any:
        """Return the values at `fractions` of the distance from `low` to `high`."""
        if self.log:
            return self.low * (self.high / self.low) ** fractions
        return self.low + (self.high - self.low) * fractions

    def clip(self, values: Any, margin: float = 0) -> Any:
        """Clip `values` to the range, which is extended by `margin` times its length."""
        return np.clip(values, self.interpolate(-margin), self.interpolate(1 + margin))


@dataclass(frozen=True)
class Parameter:
    """A number that the reader can change.

    Args:
        value: The initial value. The range is extended to include it.
        label: The label of its slider and of its axes, in plain text.
        low: The lower limit.
        high: The upper limit.
        log: Whether the scale is logarithmic.
    """

    value: float
    label: str
    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        Axis(self.label, self.low, self.high, self.log)  # validates the range before it is extended

    @property
    def axis(self) -> Axis:
        return Axis(self.label, min(self.value, self.low), max(self.value, self.high), self.log)


class Run:
    """An algorithm in a linked figure, with values that differ from the figure's parameters.

    Args:
        algorithm: An algorithm or its name.
        label: The label in legends. Defaults to the algorithm's title.
        colour: A hex colour. Defaults to the algorithm's.
        **values: A number, or a formula in the parameters, for an option of the algorithm or a
            variable of the loss.
    """

    def __init__(
        self,
        algorithm: str | Algorithm,
        label: str | None = None,
        colour: str | None = None,
        **values: float | str,
    ):
        self.algorithm, self.label, self.colour, self.values = algorithm, label, colour, values


@dataclass(frozen=True)
class RunSpec:
    """A run with its formulas parsed. Those after `values` can read the names in `values`."""

    name: str  # of the rule's description
    label: str
    colour: str
    options: dict[str, float]  # a parameter or one of `values` overrides the option of its name
    values: dict[str, NamedFormula]
    loss: NamedFormula
    start: list[NamedFormula]
    noise: NamedFormula


@dataclass(frozen=True)
class Measurement:
    """A number that is computed from a run: a named metric, or else the mean of `formula`."""

    run: int
    steps: int
    metric: str | None
    formula: NamedFormula | None


@dataclass(frozen=True)
class Contours:
    run: int
    kind: str = "contours"


@dataclass(frozen=True)
class Trace:
    """A curve with one point for each step. With several `runs`, `y` is summed over them."""

    label: str
    colour: str
    runs: list[int]
    x: NamedFormula
    y: NamedFormula
    kind: str = "trace"


@dataclass(frozen=True)
class Sweep:
    """A measurement against the variable of the view's horizontal axis."""

    label: str
    colour: str
    measurement: Measurement
    kind: str = "sweep"


@dataclass(frozen=True)
class Map:
    """A measurement against the variables of both axes, as a colour."""

    scale: Axis
    measurement: Measurement
    non_finite_label: str
    non_finite_colour: str = "#F6D9D3"
    colours: tuple[str, ...] = tuple(map(to_hex, _MAP_COLORMAP(range(32))))  # from low to high
    kind: str = "map"


@dataclass(frozen=True)
class Guide:
    """A point or, if one coordinate is None and varies along its axis, a curve."""

    label: str
    dashes: list[float]
    x: NamedFormula | None
    y: NamedFormula | None
    colour: str = "#1A1A1A"
    kind: str = "guide"


Layer = Contours | Trace | Sweep | Map | Guide


@dataclass(frozen=True)
class View:
    """One panel of a linked figure."""

    title: str
    axes: tuple[Axis, Axis]
    variables: tuple[str | None, str | None]  # the variable along each axis
    handle: tuple[str | None, str | None]  # the value that a drag along each axis sets
    parameter_names: list[str]
    layers: list[Layer] = field(default_factory=list)

    def add_guide(
        self,
        label: str,
        *,
        x: float | str | None = None,
        y: float | str | None = None,
        style: str = "dashed",
    ) -> None:
        """Overlay a prediction: a curve if one coordinate is given, and a point if both are.

        Args:
            label: The label in the legend.
            x: The horizontal coordinate, as a formula in the parameters and, for a curve, in the
                variable of the vertical axis.
            y: The vertical coordinate, likewise.
            style: The curve's style: `"solid"`, `"dashed"` or `"dotted"`.
        """
        if style not in _GUIDE_DASHES:
            raise ValueError(f"style must be one of {[*_GUIDE_DASHES]}, got {style!r}")
        if x is None and y is None:
            raise ValueError(f"the guide {label!r} needs x, y or both, got neither")
        free_name = self.variables[0] if x is None else self.variables[1] if y is None else None
        names = dict.fromkeys([*self.parameter_names, *filter(None, [free_name])])
        x_formula, y_formula = (
            None if source is None else parse_named_formula(source, names) for source in (x, y)
        )
        self.layers.append(Guide(label, _GUIDE_DASHES[style], x_formula, y_formula))
