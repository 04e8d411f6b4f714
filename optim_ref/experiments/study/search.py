"""The learning-rate search, as a pure function of the finished trials, so that it can resume."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from optim_ref.experiments.study.protocol import Protocol
from optim_ref.experiments.trainer import DIVERGED_LOSS

SEARCH_SEED = 0
INITIAL_EXPONENTS = (0.0, -0.5, 0.5)  # of the power of ten that multiplies the initial rate
FAILURE_RATIO = 2  # a final run fails if its validation loss is this multiple of the search's


class TrialKey(NamedTuple):
    lr: float
    seed: int


def get_required_trials(
    protocol: Protocol, initial_lr: float, losses: Mapping[TrialKey, float]
) -> list[TrialKey]:
    """Return the trials of the first unfinished stage, or else the final trials.

    `losses` holds the validation loss of each finished trial. The final trials use the best
    learning rate of the search at which none of them fails, or else the last one tried.
    """

    def get_key(exponent: float, seed: int = SEARCH_SEED) -> TrialKey:
        return TrialKey(float(f"{initial_lr * 10**exponent:.3g}"), seed)

    if not protocol.search_trial_count:
        return [get_key(0, seed) for seed in protocol.final_seeds]
    exponents = list(INITIAL_EXPONENTS[: protocol.search_trial_count])
    while True:
        keys = list(map(get_key, exponents))
        if not all(key in losses for key in keys):
            return keys
        search_losses = {exponent: losses[get_key(exponent)] for exponent in exponents}
        if len(exponents) == protocol.search_trial_count:
            break
        exponents.append(choose_next_exponent(search_losses))
    best, *others = sorted(exponents, key=search_losses.__getitem__)
    for exponent in best, *(x for x in others if search_losses[x] < DIVERGED_LOSS):
        keys = [get_key(exponent, seed) for seed in protocol.final_seeds]
        if all(losses.get(key, 0) < FAILURE_RATIO * search_losses[exponent] for key in keys):
            break
    return keys


def choose_next_exponent(losses: Mapping[float, float]) -> float:
    """Extend the range if its edge is best. Otherwise bisect the wider interval beside the best."""
    exponents = sorted(losses)
    best = min(exponents, key=losses.__getitem__)
    index = exponents.index(best)
    if index in (0, len(exponents) - 1):
        return best + (0.5 if index else -0.5)
    neighbors = exponents[index - 1], exponents[index + 1]
    return (best + min(neighbors, key=lambda x: (-abs(x - best), losses[x]))) / 2
