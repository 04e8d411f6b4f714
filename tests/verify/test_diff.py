"""`optim_ref.diff`."""

from optim_ref import diff, get


def test_diff_reports_the_line_its_cause_the_values_and_the_drift():
    report = diff("torch.Adam", "keras.Adam")
    (change,) = report.lines
    (torch_line,), (keras_line,) = change.only_a, change.only_b
    assert change.causes == ("eps_before_correction",)
    assert torch_line.endswith("+ ε)")
    assert "ε / √(1 − β_2^t)" in keras_line
    assert report.defaults == {"eps": (1e-8, 1e-7)}
    assert report.drift["ordinary gradients"] < 1e-4
    assert report.drift["small gradients"] > 0.1


def test_diff_of_equivalent_algorithms_is_empty():
    report = diff("adam", "optax.adam")
    assert not (report.lines or report.causes or report.defaults or any(report.drift.values()))


def test_diff_detects_different_matrix_axes():
    assert "other_shapes" in diff("keras.Adafactor", "optax.adafactor").causes


def test_momentum_variants_drift_only_under_a_changing_rate():
    drift = diff(get("torch.SGD", lr=0.01, momentum=0.9), get("keras.SGD", momentum=0.9)).drift
    assert drift["ordinary gradients"] < 1e-12
    assert drift["a changing rate"] > 0.1
