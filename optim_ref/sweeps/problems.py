"""Two-dimensional test problems, and learning rate schedules."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from types import CodeType
from typing import Any

from optim_ref.language.options import format_suggestion
from optim_ref.sweeps.formula import parse_formula, validate_schedule
from optim_ref.sweeps.scalar_library import generate_formula_sources, get_math_functions

Point = tuple[float, float]
DIVERGENCE_THRESHOLD = 1e8  # on the magnitude of a coordinate


@lru_cache(256)
def _compile_sources(sources: tuple[str, ...]) -> CodeType:
    return compile("\n".join(sources), "<formula>", "exec")


class Formula:
    """A function of x and y with its derivatives, on NumPy arrays or torch tensors.

    Args:
        text: A formula such as `"x^2 + 5 sin(xy)"`. It is parsed, and never run as code.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.coefficients, code = parse_formula(text)
        self.sources = generate_formula_sources(code)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Of a pickle's attributes, only `text` is the same in every release."""
        Formula.__init__(self, state["text"])

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"

    def __call__(self, x: Any, y: Any) -> Any:
        return self._evaluate("height", x, y)[0]

    def gradient(self, x: Any, y: Any) -> list[Any]:
        """Return the two partial derivatives at the points (`x`, `y`)."""
        return self._evaluate("gradient", x, y)

    def bends(self, x: Any, y: Any) -> list[Any]:
        """Return the diagonal of the Hessian at the points (`x`, `y`)."""
        return self._evaluate("bends", x, y)

    def _evaluate(self, name: str, x: Any, y: Any) -> list[Any]:
        import numpy as np

        zeros: Any
        if hasattr(x, "grad_fn"):
            import torch

            scope = get_math_functions(torch)
            scope["real"], zeros = x.new_tensor, torch.zeros_like(x + y)
        else:
            x, y = np.asarray(x, float), np.asarray(y, float)
            scope = get_math_functions(np)
            scope["real"], zeros = np.float64, np.zeros(np.broadcast_shapes(x.shape, y.shape))
        functions: dict[str, Any] = {}
        exec(_compile_sources(self.sources), scope, functions)
        with np.errstate(all="ignore"):
            result = functions[name](x, y, [*map(scope["real"], self.coefficients)])
        return [component + zeros for component in ([result] if name == "height" else result)]


@dataclass(frozen=True)
class Problem:
    """A loss of x and y.

    Args:
        loss: A formula, or a function of two scalar torch tensors, which runs slowly.
        start: The initial point. If it is a 2×2 matrix, so are the parameters, and the loss is
            summed over its columns.
        window: The ranges of x and y to draw.
        minima: The points to mark as minima.
        noise: The standard deviation of the Gaussian noise added to each gradient.
    """

    loss: Any
    start: Any = (1.0, 1.0)
    window: tuple[Point, Point] = ((-2.0, 2.0), (-2.0, 2.0))
    minima: tuple[Point, ...] = ()
    noise: float = 0.0

    def __post_init__(self) -> None:
        if isinstance(self.loss, str):
            object.__setattr__(self, "loss", Formula(self.loss))
        if not 0 <= self.noise < math.inf:
            raise ValueError(f"noise must be a number in [0, inf), got {self.noise!r}")

    @property
    def shape(self) -> tuple[int, ...]:
        return (2, 2) if hasattr(self.start[0], "__len__") else (2,)

    def heights(self, x: Any, y: Any) -> Any:
        """Return the loss at each point of the NumPy arrays `x` and `y`."""
        if isinstance(self.loss, Formula):
            return self.loss(x, y)
        import numpy as np
        import torch

        def evaluate_point(*point: float) -> float:
            return float(self.loss(*torch.tensor(point, dtype=torch.float64)))

        return np.vectorize(evaluate_point, [float])(x, y)

    def noisy(self, noise: float) -> Problem:
        """Return the same problem with gradient noise of standard deviation `noise`."""
        return replace(self, noise=noise)


def quadratic(condition: float = 25.0, rotation: float = 0.0) -> Problem:
    """Return a convex quadratic whose Hessian has the eigenvalues 1 and `condition`.

    Args:
        condition: The condition number.
        rotation: The angle of the eigenvectors to the axes, in degrees.
    """
    along, across = "x", "y"
    if rotation:
        cos, sin = (f"{f(math.radians(rotation)):.16g}" for f in (math.cos, math.sin))
        along, across = f"({cos} x + {sin} y)", f"({cos} y - {sin} x)"
    loss = f"({along}^2 + {condition:.16g} {across}^2) / 2"
    return Problem(loss, (-1.8, 0.8), ((-2.2, 1.0), (-1.1, 1.1)), ((0.0, 0.0),))


PROBLEMS = {
    "quadratic": quadratic(),
    "rosenbrock": Problem(
        "(1 - x)^2 + 100 (y - x^2)^2", (-1.5, 2.0), ((-2.0, 2.0), (-1.0, 3.0)), ((1.0, 1.0),)
    ),
    "beale": Problem(
        "(1.5 - x + x y)^2 + (2.25 - x + x y^2)^2 + (2.625 - x + x y^3)^2",
        (1.0, 1.5),
        ((-1.0, 4.0), (-1.5, 2.0)),
        ((3.0, 0.5),),
    ),
    "himmelblau": Problem(
        "(x^2 + y - 11)^2 + (x + y^2 - 7)^2",
        (0.0, 0.0),
        ((-5.0, 5.0), (-5.0, 5.0)),
        ((3.0, 2.0), (-2.805118, 3.131313), (-3.77931, -3.283186), (3.584428, -1.848127)),
    ),
    "rastrigin": Problem(
        "20 + x^2 + y^2 - 10 cos(2 pi x) - 10 cos(2 pi y)",
        (-2.6, 1.7),
        ((-3.2, 3.2), (-2.2, 2.2)),
        ((0.0, 0.0),),
    ),
    "saddle": Problem(
        "x^2 / 2 + (y^2 - 1)^2 / 4",
        (1.8, 0.001),
        ((-2.0, 2.0), (-1.6, 1.6)),
        ((0.0, 1.0), (0.0, -1.0)),
    ),
    # Two minima of equal depth, of which the left is about 35 times as curved as the right
    "sharp_and_flat": Problem(
        "(1 - exp(-20 ((x + 1)^2 + y^2))) (1 - exp(-((x - 1)^2 + y^2) / 2))",
        (-1.25, 0.2),
        ((-2.0, 2.4), (-1.4, 1.4)),
        ((-1.0, 0.0), (1.0, 0.0)),
    ),
    "matrix": replace(
        quadratic(25, 20), start=((-1.8, -0.4), (0.3, -0.9)), window=((-2.2, 1.2), (-1.3, 1.0))
    ),
}

# Factors on the learning rate, as formulas in the completed fraction x of the run
SCHEDULES = {
    "constant": "1",
    "linear": "1 - x",
    "cosine": "(1 + cos(pi x)) / 2",
    "warmup_cosine": "min(x / 0.1, (1 + cos(pi max(0, x - 0.1) / 0.9)) / 2)",
    "warmup_stable_decay": "min(min(x / 0.1, 1), (1 - x) / 0.2)",
    "step": "0.1^((2 + sign(x - 0.5) + sign(x - 0.75)) / 2)",
}


def problem(which: str | Problem | Callable[[Any, Any], Any]) -> Problem:
    """Return the problem that `which` is, names, or gives as a formula."""
    if isinstance(which, Problem):
        return which
    if isinstance(which, Formula):
        return Problem(which)
    if not isinstance(which, str):
        raise TypeError(f"expected a problem, its name or a formula, got {which!r}")
    return PROBLEMS.get(which.lower()) or Problem(_parse_named_formula(which, "problem", PROBLEMS))


@lru_cache(256)
def schedule(which: str) -> Formula:
    """Return the schedule that `which` names, or gives as a formula in x."""
    formula = _parse_named_formula(SCHEDULES.get(which.lower(), which), "schedule", SCHEDULES)
    validate_schedule(formula.text)
    return formula


def _parse_named_formula(text: str, kind: str, known_names: dict[str, Any]) -> Formula:
    try:
        return Formula(text)
    except ValueError:
        if not text.isidentifier():
            raise
    raise ValueError(
        f"there is no {kind} {text!r}.{format_suggestion(text, known_names)} "
        f"Give a formula, or one of: {', '.join(known_names)}."
    )
