"""The study's learning-rate search, on synthetic losses."""

import math

import pytest

from optim_ref.experiments.study import protocol
from optim_ref.experiments.study.search import get_required_trials
from optim_ref.experiments.trainer import DIVERGED_LOSS


def simulate_search(compute_loss):
    """Return every trial in the order run, and the final trials."""
    losses = {}
    while True:
        keys = get_required_trials(protocol.IMAGES, 1.0, losses)
        if all(key in losses for key in keys):
            return list(losses), keys
        losses |= {key: compute_loss(*key) for key in keys}


@pytest.mark.parametrize(
    ("optimum", "expected_rates", "expected_best"),
    [
        (1.1, [1, 0.316, 3.16, 1.78, 0.562], 1),
        (1.7, [1, 0.316, 3.16, 1.78, 1.33], 1.78),
        (3.0, [1, 0.316, 3.16, 10, 1.78], 3.16),
        (0.001, [1, 0.316, 3.16, 0.1, 0.0316], 0.0316),
    ],
)
def test_search_extends_an_edge_and_bisects_an_interior(optimum, expected_rates, expected_best):
    trials, final_keys = simulate_search(lambda lr, seed: 1 + math.log(lr / optimum) ** 2)
    assert [key.lr for key in trials if key.seed == 0] == expected_rates
    assert final_keys == [(expected_best, 1), (expected_best, 2)] and len(trials) == 7


def test_search_falls_back_when_a_final_seed_fails():
    def compute_loss(lr, seed):
        return DIVERGED_LOSS if (lr, seed) == (1, 2) else 1 + math.log(lr / 0.9) ** 2

    assert simulate_search(compute_loss)[1] == [(0.562, 1), (0.562, 2)]


def test_search_never_falls_back_to_a_rate_that_diverged():
    trials, _ = simulate_search(lambda lr, seed: DIVERGED_LOSS if seed or lr > 1 else 2 - lr)
    assert max(key.lr for key in trials if key.seed) == 1
