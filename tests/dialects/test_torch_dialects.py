"""Each `torch.*` dialect against the installed torch.optim."""

import inspect
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import optim_ref
from optim_ref.sweeps.problems import PROBLEMS
from tests.reference_implementations.libraries import flatten_arrays, force_float64
from tests.support.problem import Problem, RippledProblem, make_parameters
from tests.support.strategies import algorithms, limit_examples, shapes
from tests.support.tools import ROOT

TORCH_DIALECTS = [
    name for name in optim_ref.names() if name.startswith("torch.") and "@" not in name
]
EXECUTION_FLAGS = ("foreach", "fused", "capturable", "differentiable")
IS_BEFORE_2_14 = torch.__version__ < "2.14"  # no LBFGS(maximize), and no "spectral_unclamped"


def get_torch_class(name):
    return getattr(torch.optim, name.removeprefix("torch."))


def make_lbfgs(params, maximize=False, **options):
    """Create torch's LBFGS. Before 2.14, emulate `maximize` by negating the loss and gradients."""
    if not IS_BEFORE_2_14:
        return torch.optim.LBFGS(params, maximize=maximize, **options)
    optimizer = torch.optim.LBFGS(params, **options)

    def evaluate_negated(closure):
        loss = closure()
        for param in params:
            param.grad.neg_()
        return -loss

    def step_negated(closure):
        return -optimizer.step(partial(evaluate_negated, closure))

    return (
        SimpleNamespace(step=step_negated, zero_grad=optimizer.zero_grad) if maximize else optimizer
    )


def test_every_torch_optimizer_has_a_dialect_with_its_options_and_defaults():
    members = inspect.getmembers(torch.optim, inspect.isclass)
    class_names = (name for name, cls in members if torch.optim.Optimizer in cls.__mro__[1:])
    assert {f"torch.{name}" for name in class_names} == set(TORCH_DIALECTS)
    assert len(TORCH_DIALECTS) == 15
    for name in TORCH_DIALECTS:
        _, *parameters = inspect.signature(get_torch_class(name)).parameters.values()
        torch_defaults = {parameter.name: parameter.default for parameter in parameters}
        newer_options = ["maximize"] if IS_BEFORE_2_14 and name == "torch.LBFGS" else []
        defaults = optim_ref.get(name).options
        assert {option: defaults[option] for option in torch_defaults} == torch_defaults
        assert defaults.keys() - torch_defaults.keys() <= {*EXECUTION_FLAGS, *newer_options}


@pytest.mark.parametrize("name", [name for name in TORCH_DIALECTS if name != "torch.LBFGS"])
@limit_examples(25)
@given(data=st.data())
def test_dialect_takes_the_same_steps_as_torch(name, data):
    algorithm = data.draw(algorithms(name, excluded_options=EXECUTION_FLAGS))
    param_shapes = data.draw(
        shapes(2, 2) if name == "torch.Muon" else shapes(name == "torch.SparseAdam")
    )
    problem = Problem(data.draw(st.sampled_from([1.0, 1e-3, 1e-7])))
    lr_factors = data.draw(st.lists(st.sampled_from([1, 0.3]), min_size=10, max_size=10))
    step_without_grad = data.draw(st.integers(1, 10))

    def run_optimizer(make_optimizer):
        optimizer = make_optimizer(params := make_parameters(param_shapes))
        for t, factor in enumerate(lr_factors, 1):
            optimizer.param_groups[0]["lr"] = algorithm.options["lr"] * factor
            problem.closure(params, t)()
            if name == "torch.SparseAdam":
                for param in params:
                    row_mask = torch.arange(len(param)) % 3 != t % 3
                    row_mask = row_mask.view(-1, *[1] * (param.ndim - 1))
                    param.grad = (param.grad * row_mask).to_sparse(1)
            if t == step_without_grad:
                params[0].grad = None
            optimizer.step()
        return flatten_arrays(params)

    with force_float64():
        try:
            expected = run_optimizer(
                lambda params: get_torch_class(name)(params, **algorithm.chosen)
            )
        except ValueError:  # torch's own ranges are sometimes narrower
            assume(False)
    assume(abs(expected).max() < 1e3)
    np.testing.assert_allclose(run_optimizer(algorithm.optimizer), expected, rtol=1e-9, atol=1e-10)


@limit_examples(120)
@given(
    algorithm=algorithms("torch.LBFGS", excluded_options=EXECUTION_FLAGS),
    use_line_search=st.booleans(),
    name=st.sampled_from(["rosenbrock", "beale", "himmelblau", "saddle"]),
    start=st.tuples(*[st.integers(-15, 15).map(lambda n: n / 10 + 0.03)] * 2),
)
def test_lbfgs_takes_the_same_steps_as_torch(algorithm, use_line_search, name, start):
    max_iter = min(algorithm.options["max_iter"], 6)
    algorithm = optim_ref.get(
        algorithm, max_iter=max_iter, line_search_fn="strong_wolfe" if use_line_search else None
    )

    def run_optimizer(make_optimizer):
        x, y = params = [torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in start]
        optimizer = make_optimizer(params)

        def closure():
            optimizer.zero_grad()
            loss = PROBLEMS[name].loss(x, y) * (-1 if algorithm.options["maximize"] else 1)
            loss.backward()
            return loss.detach()

        return np.array([(optimizer.step(closure), x.item(), y.item()) for _ in range(2)])

    expected = run_optimizer(lambda params: make_lbfgs(params, **algorithm.chosen))
    assume(abs(expected).max() < 1e4)
    np.testing.assert_allclose(run_optimizer(algorithm.optimizer), expected, rtol=1e-7, atol=1e-9)


class NegatedRippledProblem(RippledProblem):
    def loss(self, x, t):
        return -super().loss(x, t)

    def grad(self, x, t):
        return -super().grad(x, t)


@pytest.mark.parametrize("lr", [0.01, 0.3, 5, 20, 80, 3000])
@pytest.mark.parametrize("max_eval", [1, 4, 20])
@pytest.mark.parametrize("param_shapes", [[(1,)], [(2,)], [(5,), (1,)]])
@pytest.mark.parametrize("maximize", [False, True])
def test_lbfgs_line_search_matches_torch_on_a_rippled_loss(lr, max_eval, param_shapes, maximize):
    problem = NegatedRippledProblem() if maximize else RippledProblem()
    options = {"lr": lr, "max_iter": 3, "max_eval": max_eval, "line_search_fn": "strong_wolfe"}

    def run_optimizer(make_optimizer):
        params = make_parameters(param_shapes)
        optimizer = make_optimizer(params, maximize=maximize, **options)
        for t in (1, 2):
            optimizer.step(problem.closure(params, t))
        return flatten_arrays(params)

    actual = run_optimizer(optim_ref.get("torch.LBFGS").optimizer)
    np.testing.assert_allclose(actual, run_optimizer(make_lbfgs), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(("shape", "ratio"), [((2, 8), 0.5), ((8, 2), 1.0), ((3, 3), 1.0)])
def test_spectral_unclamped_shortens_muon_steps_only_for_wide_matrices(shape, ratio):
    def compute_step(adjust_lr_fn):
        algorithm = optim_ref.get("torch.Muon", weight_decay=0, adjust_lr_fn=adjust_lr_fn)
        return flatten_arrays(Problem().run(algorithm, [shape], steps=1)) - flatten_arrays(
            make_parameters([shape])
        )

    np.testing.assert_allclose(compute_step("spectral_unclamped"), ratio * compute_step("original"))


def test_lbfgs_state_saved_without_maximize_loads_as_minimising():
    checkpoints, expected = torch.load(ROOT / "tests" / "data" / "state_format_1.pt")
    key = "torch.LBFGS torch.float32"
    params, state = checkpoints[key]
    assert "maximize" not in state["param_groups"][0]
    params = [param.requires_grad_() for param in params]
    optimizer = optim_ref.get("torch.LBFGS", maximize=True).optimizer(params)
    optimizer.load_state_dict(state)
    assert optimizer.param_groups[0]["maximize"] is False
    for t in (4, 5, 6):
        Problem().step(optimizer, t)
    torch.testing.assert_close(params, expected[key], rtol=1e-4, atol=1e-5)


def test_state_that_lacks_an_original_option_is_rejected():
    optimizer = optim_ref.get("torch.LBFGS").optimizer(make_parameters([(2,)]))
    state = optimizer.state_dict()
    del state["param_groups"][0]["max_iter"]
    with pytest.raises(ValueError, match="max_iter"):
        optimizer.load_state_dict(state)


def test_execution_flags_are_accepted_and_unmodelled_options_are_rejected():
    optim_ref.get("torch.Adam", foreach=True, fused=False, capturable=True)
    for name, option in [
        ("torch.Adam", "differentiable"),
        ("keras.Adam", "use_ema"),
        ("optax.adamw", "mask"),
    ]:
        with pytest.raises(ValueError, match=option):
            optim_ref.get(name, **{option: True})
