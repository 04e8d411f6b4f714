"""The convergence metrics of linked figures.

Each metric takes a run's squared distance to the minimum at every step, and the squared distance
below which only rounding error remains. In Python, each element is an array over many runs. The
browser runs this module too, on single numbers, so it must stay in the subset that the JavaScript
code generator translates, and must not branch on data.
"""

from __future__ import annotations

from typing import Any

from numpy import exp, inf, log, maximum, where

BLOCK_LENGTH = 4  # steps whose squared distances are summed, so that a zero crossing is no outlier
MAX_SQUARED_DISTANCE = 1e200
CONVERGED_FRACTION = 0.01  # of the initial distance


def measure_rate(squared_distances: Any, floor: Any) -> Any:
    """Return the factor by which one step multiplies the distance, asymptotically.

    It is fitted to the logarithm of the distance by least squares, over the second half of the
    steps that precede underflow or overflow. The weights taper, which suppresses oscillations.
    """
    log_totals: list[Any] = []
    is_valid, valid_count = 1, 0
    for block in range(int((len(squared_distances) - 1) / BLOCK_LENGTH)):
        total = 0
        for offset in range(BLOCK_LENGTH):
            total = total + squared_distances[1 + block * BLOCK_LENGTH + offset]
        is_valid = is_valid * (total > floor) * (total < MAX_SQUARED_DISTANCE)
        valid_count = valid_count + is_valid
        log_totals.append(log(where(is_valid, total, 1)))
    first_block = maximum(0, valid_count / 2 - 2)
    weight_sum, x_sum, y_sum, xx_sum, xy_sum = 0, 0, 0, 0, 0
    for x in range(len(log_totals)):
        weight = maximum(0, (x + 1 - first_block) * (valid_count - x))
        weight_sum = weight_sum + weight
        x_sum, y_sum = x_sum + weight * x, y_sum + weight * log_totals[x]
        xx_sum, xy_sum = xx_sum + weight * x * x, xy_sum + weight * x * log_totals[x]
    slope = (weight_sum * xy_sum - x_sum * y_sum) / (weight_sum * xx_sum - x_sum * x_sum)
    has_converged = squared_distances[2 * BLOCK_LENGTH] <= floor
    return where(valid_count > 1, exp(slope / (2 * BLOCK_LENGTH)), where(has_converged, 0, inf))


def measure_steps_per_digit(squared_distances: Any, floor: Any) -> Any:
    """Return the steps that divide the distance by 10, or infinity if it does not fall."""
    rate = measure_rate(squared_distances, floor)
    return where(rate < 1 - 1e-9, -log(10) / log(rate), inf)


def measure_steps_to_converge(squared_distances: Any, floor: Any) -> Any:
    """Return the step from which the distance stays below CONVERGED_FRACTION of the initial one."""
    threshold = maximum(floor, CONVERGED_FRACTION * CONVERGED_FRACTION * squared_distances[0])
    step_count: Any = 0
    for step in range(len(squared_distances)):
        step_count = where(squared_distances[step] <= threshold, step_count, step + 1)
    return where(step_count < len(squared_distances), step_count, inf)


def average_second_half(values: Any) -> Any:
    """Return the mean of `values` over the second half of the steps."""
    first_step = int((len(values) + 1) / 2)
    total = 0
    for step in range(first_step, len(values)):
        total = total + values[step]
    return total / (len(values) - first_step)


def compute_distance_floor(minimum_x: float, minimum_y: float) -> float:
    """Return the metrics' `floor` for a minimum at (`minimum_x`, `minimum_y`)."""
    return 1e-200 + 1e-24 * (minimum_x * minimum_x + minimum_y * minimum_y)


METRICS = {
    "rate": measure_rate,
    "steps_per_digit": measure_steps_per_digit,
    "steps_to_converge": measure_steps_to_converge,
}
