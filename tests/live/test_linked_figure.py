"""The declaration of linked figures, and their metrics in Python."""

import json

import numpy as np
import pytest

from optim_ref.figures import Axis, LinkedFigure, Parameter, Run
from optim_ref.figures.linked.formulas import parse_named_formula
from optim_ref.plot_style import INTERACTIVE_STATES

AXIS = Axis("value", 0, 1)
LR = Parameter(0.5, "learning rate", 0, 3)
MOMENTUM = Parameter(0.5, "momentum", 0, 0.99)


def create_figure(loss="x^2 / 2", runs=("heavy_ball",), **settings):
    return LinkedFigure(loss, runs, **{"start": (1, 0), "lr": LR, **settings})


def draw_figure(**settings):
    figure = create_figure(**settings)
    figure.add_curves("x", AXIS)
    return figure.draw("alt")


def test_rate_is_the_largest_root_of_the_characteristic_equation():
    lr, momentum = np.meshgrid([0.01, 0.3, 1, 1.9, 2.7, 3], [0, 0.4, 0.9, 0.98])
    trace = 1 + momentum - lr
    root = np.sqrt(trace**2 - 4 * momentum + 0j)
    expected = np.maximum(abs(trace + root), abs(trace - root)) / 2
    actual = create_figure(momentum=MOMENTUM).measure("rate", lr=lr, momentum=momentum)
    np.testing.assert_allclose(actual, expected, rtol=2e-3)


def test_metrics_of_gradient_descent_match_closed_forms():
    figure = create_figure("(x - 3)^2 / 2", ["sgd"], start=(4, 0), minimum=(3, 0), steps=4)
    lr = np.array([0, 0.5, 1, 1.9, 2, 3])
    np.testing.assert_allclose(figure.measure("rate", lr=lr), abs(1 - lr), rtol=1e-4)
    expected = [np.inf, 1 / np.log10(2), 0, -1 / np.log10(0.9), np.inf, np.inf]
    np.testing.assert_allclose(figure.measure("steps_per_digit", lr=lr), expected, rtol=1e-4)
    assert figure.measure("steps_to_converge", lr=lr).tolist() == [np.inf, 7, 1, 44, np.inf, np.inf]
    assert figure.measure("loss") == (2**-7 + 2**-9) / 2  # steps 3 and 4
    assert figure.measure("-dx / gx") == 0.5
    assert figure.measure("t") == 3.5


def test_run_values_set_options_and_variables_of_the_loss():
    runs = [Run("sgd", "flat", h=0.5), Run("sgd", "steep", h="4 scale", lr="lr / 8")]
    figure = create_figure("h x^2 / 2", runs, scale=Parameter(1, "scale", 1, 2))
    assert figure.measure("rate", "flat") == pytest.approx(0.75)
    assert figure.measure("rate", "steep", scale=np.array([1, 2])) == pytest.approx([0.75, 0.5])


def test_parameter_sets_one_element_of_a_pair():
    beta1 = Parameter(0.3, "β₁", 0, 0.9)
    dialect = create_figure(runs=["torch.Adam"], steps=6, betas_0=beta1)
    paper = create_figure(runs=["adam"], steps=6, beta1=beta1)
    assert dialect.measure("x") == pytest.approx(paper.measure("x"))
    assert dialect.measure("x", betas_0=0.9) != pytest.approx(paper.measure("x"))


def test_formula_distinguishes_names_from_functions_and_exponents():
    formula = parse_named_formula("2e-1 eps + exp(ex) - ex^2 + e", ["eps", "ex"])
    assert formula.evaluate({"eps": 5, "ex": -2}) == pytest.approx(np.exp(-2) - 3 + np.e)


def test_initial_value_outside_the_range_is_still_drawn():
    ax = draw_figure(lr=Parameter(1e30, "learning rate", 0, 3))
    ax.figure.canvas.draw()
    assert json.loads(INTERACTIVE_STATES[ax][1])["parameters"]["lr"]["high"] == 1e30


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: create_figure("lrr x^2"), "no variable 'lrr'.*lr"),
        (lambda: create_figure("lr x^"), r"invalid formula 'lr x\^': unexpected end"),
        (lambda: create_figure(steps=10**6), "steps must be .* 5,000, got 1000000"),
        (lambda: create_figure(t=LR), "'t' is reserved"),
        (lambda: create_figure(runs=["sgd", "sgd"]), r"distinct labels, got \['SGD', 'SGD'\]"),
        (lambda: create_figure(momentum=Parameter(0.5, "μ", 0, 1)), "momentum must be .* got 1.0"),
        (lambda: create_figure(runs=[Run("torch.SGD", nesterov=1)]), "real options, got nesterov"),
        (lambda: draw_figure(momentun=MOMENTUM), "'momentun' is neither an option.*momentum"),
        (lambda: draw_figure(runs=[Run("sgd", beta=1)]), "'beta' is neither an option"),
        (lambda: create_figure().draw("alt"), "at least one view"),
        (lambda: create_figure().add_sweep("beta", "rate", AXIS), "no parameter 'beta'"),
        (lambda: create_figure().add_sweep("lr", "speed", AXIS), "metric must be .* 'speed'"),
        (lambda: create_figure().add_map("lr", "lr", "rate", AXIS), "got 'lr' twice"),
        (lambda: create_figure().add_curves("x", AXIS, runs=["Adam"]), "no run 'Adam'"),
        (lambda: create_figure().add_curves("x", AXIS).add_guide("a"), "needs x, y or both"),
        (lambda: create_figure(minimum=None).measure("rate"), "got minimum=None"),
        (lambda: Parameter(1, "γ", 0, 2, log=True), "0 < low < high < inf, got low=0"),
    ],
)
def test_invalid_declaration_is_rejected(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()
