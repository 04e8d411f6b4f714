"""The study's rankings and sharpness comparisons, on synthetic results."""

from dataclasses import replace

import pytest

from optim_ref.experiments import study
from optim_ref.experiments.study import protocol, ranking
from optim_ref.experiments.study.descriptions import compare_sharpness
from optim_ref.experiments.study.records import Curvature


def make_tuned_results(test_losses):
    """Results in which each algorithm's final seeds have the given losses, or else 0.5 and 0.6."""
    stored = study.load_results("images")
    results = replace(stored, protocol=protocol.TEXT, trials=[])
    template = stored.get_final_trials("adam")[0]
    for label in protocol.get_configurations(protocol.TEXT):
        losses = (1.0, *test_losses.get(label, (0.5, 0.6)))
        while keys := results.get_pending_keys(label):
            results.trials.extend(
                replace(template, label=label, lr=lr, seed=seed, test_loss=losses[seed])
                for lr, seed in keys
            )
    return results


def test_only_algorithms_below_baseline_on_every_seed_are_listed(monkeypatch):
    results = make_tuned_results({"adamw": (0.3, 0.4), "muon": (0.25, 0.29), "soap": (0.2, 0.31)})
    assert ranking.list_algorithms(results)[:3] == ["soap", "muon", "adamw"]
    outputs = []
    monkeypatch.setattr("IPython.display.display", lambda data, **_: outputs.append(data))
    study.show_ranking(results)
    study.show_tuned_table([results], ["adamw", "muon", "soap"])
    caption, table, note = (data["text/markdown"] for data in outputs[2:])
    assert "ranks 3 of 12. Below that band on every seed: Muon." in caption
    assert "| SOAP | 0.255 (" in table and note.endswith("on every seed: Muon.")


def test_untuned_results_are_not_ranked():
    results = make_tuned_results({"soap": (0.1, 0.1)})
    untuned = replace(results, protocol=replace(results.protocol, search_trial_count=0))
    assert ranking.list_algorithms(untuned) == sorted(protocol.get_configurations(protocol.TEXT))
    with pytest.raises(ValueError, match="must be tuned"):
        study.show_ranking(untuned)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1, 2], [3, 4], {"top eigenvalue": -1, "trace": 0}),  # within the trace's errors
        ([30, 40], [1, 2], {"top eigenvalue": 1, "trace": 1}),
        ([10, 30], [20, 40], {"top eigenvalue": 0, "trace": 0}),
        ([10], [40], {"top eigenvalue": 0, "trace": 0}),
    ],
)
def test_sharpness_difference_requires_every_seed(first, second, expected):
    curvatures = ([Curvature(x, x, 1) for x in values] for values in (first, second))
    assert compare_sharpness(*curvatures) == expected
