"""On generated rules, every backend matches the plain generator or the parser rejects the rule.

`python -m tests.compiler.fuzz` runs the same comparison on more rules, and on `compile=True`.
"""

from collections import Counter
from math import nan

import pytest

from optim_ref.language.primitives import FUNCTIONS
from tests.compiler.backends import BACKENDS
from tests.compiler.comparison import Report, compare_case, draw_cases, format_failure
from tests.compiler.rule_case import RuleCase, Settings
from tests.compiler.splicing import build_reference_source

RULE_COUNT, SEED = 250, 0
BACKEND_NAMES = list(BACKENDS)
SAMPLING_INTERVALS = {"numba_sweep": 100, "fused": 10, "triton": 10}
# The published rules test these in every backend
UNGENERATED_PRIMITIVES = {"eigenvectors", "matrix_power", "qr", "precision"}
UNGENERATED_PRIMITIVES |= {"history", "remember", "len"}
SETTINGS = Settings(False, 0.3, True, "lr", (0.1, 0.2))
SGD_SOURCE = """\
@algorithm('SGD')
def rule(theta, grad, *, lr: Rate = 0.1):
    for t in steps():
        g = grad(theta)
        theta = theta - lr * g
        yield theta
"""


@pytest.fixture(scope="module")
def cases():
    return draw_cases(RULE_COUNT, SEED)


@pytest.fixture(scope="module")
def results(cases, tmp_path_factory):
    """The report, and a (case, outcome) pair for each failure."""
    directory, report, failures = tmp_path_factory.mktemp("rules"), Report(), []
    for case in cases:
        backend_names = report.select_backends(BACKEND_NAMES, SAMPLING_INTERVALS)
        outcomes = compare_case(case, backend_names, directory)
        report.add_case(case, outcomes)
        failures += [(case, outcome) for outcome in outcomes if outcome.status == "failed"]
    return report, failures


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["parser", "reference", *BACKEND_NAMES])
def test_no_rule_fails(stage, results):
    """A failure of the reference means that the parser accepted a rule that Python cannot run."""
    failures = [(case, outcome) for case, outcome in results[1] if outcome.stage == stage]
    if failures:
        case, outcome = min(failures, key=lambda failure: len(failure[0].source))
        summary = f"{len(failures)} rules failed. The shortest:\n"
        pytest.fail(summary + format_failure(case, [outcome]), pytrace=False)


@pytest.mark.slow
def test_most_rules_are_compared(results):
    report = results[0]
    assert report.rule_counts["compared"] >= 0.8 * RULE_COUNT, report.format_counts()
    assert report.rule_counts["skipped"] <= 0.03 * RULE_COUNT, report.format_counts()
    for name in BACKEND_NAMES:
        min_count = 2 if name in SAMPLING_INTERVALS else 15
        assert report.count_comparisons(name) >= min_count, report.format_counts()


def test_generated_rules_cover_each_construct(cases):
    counts = Counter(group for case in cases for group in {x.split(":")[0] for x in case.features})
    groups = ["alias", "mask", "rebinding", "delay", "constant", "branch on", "procedure"]
    assert min(counts[group] for group in [*groups, "variation", "invalid"]) >= 5, counts


def test_generated_rules_call_each_primitive(cases):
    features = {feature for case in cases for feature in case.features}
    uncalled_names = {name for name in FUNCTIONS if f"call: {name}" not in features}
    assert uncalled_names <= UNGENERATED_PRIMITIVES


def test_generated_rules_depend_only_on_the_seed():
    assert draw_cases(20, 1) == draw_cases(20, 1) != draw_cases(20, 2)


@pytest.mark.parametrize(("offset", "status"), [(0, "agreed"), (1e-8, "failed"), (nan, "failed")])
def test_comparison_detects_an_offset(offset, status, monkeypatch, tmp_path):
    monkeypatch.setitem(BACKENDS, "offset", lambda task: BACKENDS["python_sweep"](task) + offset)
    (outcome,) = compare_case(RuleCase(SGD_SOURCE, SETTINGS), ["offset"], tmp_path)
    assert outcome.status == status


def test_mismatch_on_an_exact_tie_is_skipped(monkeypatch, tmp_path):
    source = SGD_SOURCE.replace("lr * g", "lr * g * sign(theta - 1.3)")  # 1.3 is in the start
    monkeypatch.setitem(BACKENDS, "offset", lambda task: BACKENDS["python_sweep"](task) + 1)
    (outcome,) = compare_case(RuleCase(source, SETTINGS), ["offset"], tmp_path)
    assert (outcome.status, outcome.kind) == ("skipped", "ill-conditioned")


def test_reference_gives_a_variation_its_own_variables():
    variation = """\
@after('g', state={'r': 0})
def center(g, theta, r):
    theta = 2 * theta
    r = r + theta
    return g - r
"""
    expected = """\
def rule(theta, grad, *, lr: Rate=0.1):
    center_r = 0
    for t in steps():
        g = grad(theta)
        center_theta = theta
        center_theta = 2 * center_theta
        center_r = center_r + center_theta
        g = g - center_r
        theta = theta - lr * g
        yield theta"""
    assert build_reference_source(SGD_SOURCE + variation) == expected
