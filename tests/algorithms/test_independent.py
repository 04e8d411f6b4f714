"""Every rule matches a third-party implementation over 100 steps in float64."""

from dataclasses import replace

import pytest

from optim_ref.catalogue import papers
from tests.reference_implementations.comparisons import (
    REFERENCE_IMPLEMENTATIONS,
    WITHOUT_REFERENCE,
    compute_max_error,
    load_recording,
)


def select_keys(predicate):
    return [key for key, comparison in REFERENCE_IMPLEMENTATIONS.items() if predicate(comparison)]


def test_every_algorithm_has_a_reference_implementation():
    compared_names = {comparison.name for comparison in REFERENCE_IMPLEMENTATIONS.values()}
    assert compared_names | set(WITHOUT_REFERENCE) == set(papers())


@pytest.mark.parametrize("key", REFERENCE_IMPLEMENTATIONS)
def test_rule_matches_recording(key):
    trajectory = load_recording()[key]
    assert len(trajectory) == 100 and abs(trajectory[-1] - trajectory[0]).max() > 1e-3
    assert compute_max_error(key) < 1e-10


@pytest.mark.parametrize("key", select_keys(lambda comparison: comparison.library == "torch"))
def test_rule_matches_installed_torch(key):
    comparison = REFERENCE_IMPLEMENTATIONS[key]
    actual, expected = comparison.compute_rule_trajectory(), comparison.compute_library_trajectory()
    assert abs(actual - expected).max() < 1e-10


@pytest.mark.parametrize("key", select_keys(lambda comparison: comparison.variations))
def test_rule_differs_from_recording_without_its_variations(key):
    comparison = replace(REFERENCE_IMPLEMENTATIONS[key], variations=())
    assert abs(comparison.compute_rule_trajectory() - load_recording()[key]).max() > 1e-6
