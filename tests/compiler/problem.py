"""The loss that every backend minimizes: as a formula, and written out for NumPy arrays."""

from dataclasses import dataclass

import numpy as np

FORMULA = "x^2/2 + y^2 + x y/2 + cos(x)/2"
VECTOR_START, MATRIX_START = (1.3, -0.7), ((1.3, -0.4), (-0.7, 0.9))
STEP_COUNT, NOISE_SEED = 5, 3
SCHEDULE = "1 - x"  # x is the fraction of the run that is complete at the middle of the step
SCHEDULE_FACTORS = [1 - (index + 0.5) / STEP_COUNT for index in range(STEP_COUNT)]


@dataclass(frozen=True)
class NoisyProblem:
    """FORMULA summed over the columns of a point. `noise[t - 1]` is added to gradient `t`."""

    start: np.ndarray
    noise: np.ndarray

    def compute_loss(self, point, t):
        x, y = point
        loss = x**2 / 2 + y**2 + x * y / 2 + np.cos(x) / 2
        return float(loss.sum() + (self.noise[t - 1] * point).sum())

    def compute_gradient(self, point, t):
        x, y = point
        return np.array([x + y / 2 - np.sin(x) / 2, 2 * y + x / 2]) + self.noise[t - 1]
