"""What code written for `torch.optim.Optimizer` relies on."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import optim_ref
from tests.support.problem import Problem, make_parameters
from tests.training.models import get_weights, make_problem, run_steps

TORCH_CASES = [
    ("SGD", {"momentum": 0.9, "dampening": 0.1}),
    ("AdamW", {"amsgrad": True}),
    ("RMSprop", {"momentum": 0.5, "centered": True}),
    ("ASGD", {"t0": 1}),
    *(
        (name, {})
        for name in [
            "Adam",
            "Adamax",
            "NAdam",
            "RAdam",
            "Adagrad",
            "Adadelta",
            "Rprop",
            "Adafactor",
        ]
    ),
]


@pytest.fixture
def float64_default():
    """torch keeps scalar state in the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("float64_default")
@pytest.mark.parametrize(("name", "options"), TORCH_CASES, ids=str)
def test_run_moves_from_torch_to_the_dialect_and_back(name, options):
    (model, data), (reference, _) = make_problem(), make_problem()
    torch_class = getattr(torch.optim, name)
    run_steps(reference, torch_class(reference.parameters(), lr=0.02, **options), data, 12)

    first = torch_class(model.parameters(), lr=0.02, **options)
    run_steps(model, first, data, 4)
    second = optim_ref.get(f"torch.{name}").optimizer(model.parameters())
    second.load_state_dict(first.state_dict())
    run_steps(model, second, data, 4)
    third = torch_class(model.parameters())
    third.load_state_dict(second.export_torch_state())
    run_steps(model, third, data, 4)
    assert_close(get_weights(model), get_weights(reference), rtol=1e-10, atol=1e-12)


def test_muon_momentum_is_exchanged_with_torch():
    params = make_parameters([(3, 4)], dtype=torch.float32)
    source, optimizer = torch.optim.Muon(params), optim_ref.get("torch.Muon").optimizer(params)
    source.step(Problem().closure(params, 1))
    optimizer.load_state_dict(source.state_dict())
    assert_close(optimizer.export_torch_state()["state"], source.state_dict()["state"])


def test_torch_state_is_rejected_where_it_has_no_counterpart():
    model, data = make_problem()
    source = torch.optim.Adam(model.parameters())
    run_steps(model, source, data)
    for name, message in ("adam", "loads into its dialect"), ("torch.Adamax", "exp_avg_sq"):
        with pytest.raises(ValueError, match=message):
            optim_ref.get(name).optimizer(model.parameters()).load_state_dict(source.state_dict())
    with pytest.raises(ValueError, match="no counterpart"):
        optim_ref.get("torch.LBFGS").optimizer(model.parameters()).export_torch_state()


def test_group_keeps_custom_keys_and_is_the_callers_dictionary():
    group = {"params": make_parameters([(2,)]), "lr": 0.1, "lr_scale": 0.5, "weight_decay_scale": 2}
    optimizer = optim_ref.get("torch.SGD").optimizer([group])
    assert optimizer.param_groups[0] is group
    assert optimizer.state_dict()["param_groups"][0]["lr_scale"] == 0.5


@pytest.mark.parametrize(("name", "option"), [("sgd", "lr"), ("keras.SGD", "learning_rate")])
def test_tensor_learning_rate_is_read_at_each_step(name, option):
    lr, param = torch.tensor(0.125), torch.ones(1, requires_grad=True)
    optimizer = optim_ref.get(name, **{option: lr}).optimizer([param])
    param.grad = torch.ones(1)
    optimizer.step()
    lr.fill_(0.5)
    optimizer.step()
    assert param.item() == 1 - 0.125 - 0.5


def test_lazy_parameters_train_like_torchs():
    results = []
    for make_optimizer in torch.optim.Adam, optim_ref.get("torch.Adam").optimizer:
        model, data = nn.LazyLinear(4, dtype=torch.float64), make_problem()[1]
        optimizer = make_optimizer(model.parameters())
        optimizer.load_state_dict(optimizer.state_dict())
        torch.manual_seed(0)
        results.append(run_steps(model, optimizer, data, 3))
    assert results[1] == pytest.approx(results[0], rel=1e-12)


def test_one_cycle_scheduler_sets_muons_momentum():
    momenta = []
    for make_optimizer in torch.optim.Muon, optim_ref.get("muon").optimizer:
        optimizer = make_optimizer(make_parameters([(2, 2)]))
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=10)
        optimizer.step(), scheduler.step()
        momenta.append(optimizer.param_groups[0]["momentum"])
    assert momenta[1] == momenta[0] != 0.95


def test_state_dict_hooks_see_the_whole_state():
    model, data = make_problem()
    optimizer, events = optim_ref.get("adam").optimizer(model.parameters()), []
    run_steps(model, optimizer, data)
    optimizer.register_state_dict_post_hook(
        lambda _, saved: {"wrapped": saved, "name": saved["algorithm"]}
    )
    optimizer.register_load_state_dict_pre_hook(lambda _, saved: saved["wrapped"])
    optimizer.register_load_state_dict_post_hook(lambda loaded: events.append(len(loaded.state)))
    optimizer.load_state_dict(optimizer.state_dict())
    assert events == [6]


@pytest.mark.parametrize("name", ["adam", "soap", "storm", "lookahead"])
def test_state_tensors_are_updated_in_place(name):
    model, data = make_problem()
    optimizer = optim_ref.get(name).optimizer(model.parameters())
    run_steps(model, optimizer, data)
    state = optimizer.state[model[0].weight]
    tensors = {key: value for key, value in state.items() if getattr(value, "ndim", 0)}
    run_steps(model, optimizer, data, 5)
    assert tensors and all(state[key] is value for key, value in tensors.items())


@pytest.mark.parametrize("name", ["muon", "shampoo", "soap"])
def test_matrix_step_ignores_autocast(name):
    with torch.autocast("cpu", torch.bfloat16):
        actual = Problem().run(optim_ref.get(name), [(4, 3)], dtype=torch.float32)
    assert_close(
        actual, Problem().run(optim_ref.get(name), [(4, 3)], dtype=torch.float32), rtol=0, atol=0
    )


def test_second_closure_pass_does_not_reuse_autocasts_cached_weights():
    weights = []
    for cache_enabled in True, False:
        model, data = make_problem(torch.float32)
        optimizer = optim_ref.get("sam", rho=0.5).optimizer(model.parameters())
        with torch.autocast("cpu", torch.bfloat16, cache_enabled=cache_enabled):
            run_steps(model, optimizer, data, 2)
        weights.append(get_weights(model))
    assert torch.equal(*weights)


def test_second_closure_pass_leaves_other_parameters_gradients_alone():
    model, data = make_problem()
    reference = copy.deepcopy(model)
    nn.functional.cross_entropy(reference(data[0]), data[1]).backward()
    run_steps(model, optim_ref.get("sam").optimizer(model[:4].parameters()), data)
    assert torch.equal(model[4].weight.grad, reference[4].weight.grad)


def test_grad_scaler_with_a_positional_closure_is_rejected():
    theta, scaler = torch.ones(2, requires_grad=True), torch.amp.GradScaler("cpu")
    optimizer = optim_ref.get("sam").optimizer([theta])

    def compute_gradient():
        optimizer.zero_grad()
        scaler.scale(theta.square().sum()).backward()

    compute_gradient()
    with pytest.raises(RuntimeError, match="GradScaler does not unscale"):
        scaler.step(optimizer, compute_gradient)
    assert theta.tolist() == [1, 1]


@pytest.mark.parametrize(("name", "key"), [("prodigy", "d"), ("storm", "s")])
def test_layer_that_is_unfrozen_later_shares_whole_model_state(name, key):
    model, data = make_problem()
    optimizer = optim_ref.get(name).optimizer(model.parameters())
    model[0].requires_grad_(False)
    run_steps(model, optimizer, data, 20)
    model[0].requires_grad_(True)
    run_steps(model, optimizer, data, 3)
    (value,) = {float(optimizer.state[param][key]) for param in model.parameters()}
    assert value > 1e-5
