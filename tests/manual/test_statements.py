"""The manual's counts and lists of algorithms agree with the catalogue."""

import re

import pytest

import optim_ref
from optim_ref.catalogue import papers
from optim_ref.compiler.resolution import resolve_variant
from optim_ref.compiler.step_function import compile_step_function
from optim_ref.training.weight_monitor import is_monitored
from tests.reference_implementations.comparisons import WITHOUT_REFERENCE
from tests.support.tools import ROOT


def test_readme_counts_the_algorithms_and_dialects():
    readme, algorithm_count = (ROOT / "README.md").read_text("utf-8"), len(papers())
    assert f"{algorithm_count} algorithms" in readme
    assert f"{algorithm_count - len(WITHOUT_REFERENCE)} agree with another library" in readme
    assert f"{len(optim_ref.names()) - algorithm_count} dialects" in readme


@pytest.mark.parametrize(
    ("pattern", "has_property"),
    [
        (r"more than one gradient\n\n((?:\|.*\n)+)", lambda step: step.required_oracles),
        (r"([^.]*) yield another", lambda step: step.rule.output != "theta"),
        (r"(.*) keep earlier weights", is_monitored),
        (r"over the whole model \((.*?)\)", lambda step: step.rule.uses_model_reduction),
    ],
    ids=["closure", "evaluation point", "earlier weights", "model reduction"],
)
def test_training_page_lists_every_algorithm_with_the_property(pattern, has_property):
    passage = re.search(pattern, (ROOT / "docs" / "training.md").read_text("utf-8"))[1]
    rules = {name: resolve_variant(optim_ref.get(name).variant, True)[0] for name in papers()}
    expected = {name for name, rule in rules.items() if has_property(compile_step_function(rule))}
    assert set(re.findall(r"`(\w+)`", passage)) == expected
