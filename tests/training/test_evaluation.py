"""`train()` and `eval()`, the model's state dict, and weights that are loaded between steps."""

import copy
import gc
import pickle
import weakref

import pytest
import torch

import optim_ref
from tests.training.models import get_weights, make_problem, run_steps

AVERAGING_NAMES = ["schedule_free", "asgd", "nesterov", "lookahead"]


def start_run(name, step_count, dtype=torch.float64):
    model, data = make_problem(dtype)
    optimizer = optim_ref.get(name).optimizer(model.parameters())
    run_steps(model, optimizer, data, step_count)
    return model, optimizer, data


@pytest.mark.parametrize("name", AVERAGING_NAMES)
def test_eval_enters_the_averaged_point_and_train_leaves_it(name):
    model, optimizer, _ = start_run(name, 7)
    training_point = get_weights(model)
    with optimizer.averaged():
        expected = get_weights(model)
    optimizer.eval(), optimizer.eval()
    assert torch.equal(get_weights(model), expected) and not torch.equal(expected, training_point)
    with pytest.raises(RuntimeError, match=r"call optimizer.train\(\)"):
        optimizer.step()
    optimizer.train(), optimizer.train()
    assert torch.equal(get_weights(model), training_point)


def test_model_state_dict_holds_the_evaluation_point_after_train():
    model, optimizer, _ = start_run("schedule_free", 7)
    training_point = get_weights(model)
    assert torch.equal(model.state_dict()["0.weight"], model[0].weight)
    optimizer.train()
    saved_model, _ = make_problem()
    saved_model.load_state_dict(model.state_dict())
    assert torch.equal(get_weights(model), training_point)
    for clone in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(clone.state_dict()["0.weight"], model[0].weight)
    optimizer.eval()
    assert torch.equal(get_weights(saved_model), get_weights(model))


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize("get_alias", [torch.Tensor.detach, lambda x: x.data])
def test_evaluation_point_outlives_the_optimizer_until_the_weights_change(get_alias, mode):
    model, optimizer, _ = start_run("schedule_free", 7)
    optimizer.train()
    getattr(optimizer, mode)()
    expected = model.state_dict()["0.weight"].clone()
    second_moment = weakref.ref(optimizer.state[model[0].weight]["v"])
    del optimizer
    gc.collect()
    assert second_moment() is None
    assert torch.equal(model.state_dict()["0.weight"], expected)
    get_alias(model[0].weight)[0] += 1
    assert torch.equal(model.state_dict()["0.weight"], model[0].weight)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("loads_model_first", [True, False])
@pytest.mark.parametrize("mode", ["train", "eval", "zero_grad"])
@pytest.mark.parametrize("name", AVERAGING_NAMES)
def test_resume_is_exact_in_any_mode_and_order(name, mode, loads_model_first, dtype):
    model, optimizer, data = start_run(name, 7, dtype)
    getattr(optimizer, mode)()
    resumed_model, resumed_optimizer, _ = start_run(name, 1, dtype)
    pairs = [(resumed_model, model), (resumed_optimizer, optimizer)]
    for target, source in pairs if loads_model_first else pairs[::-1]:
        target.load_state_dict(source.state_dict())
    run_steps(resumed_model, resumed_optimizer, data, 5)
    assert torch.equal(get_weights(resumed_model), get_weights(start_run(name, 12, dtype)[0]))


@pytest.mark.parametrize("mode", ["zero_grad", "eval"])
@pytest.mark.parametrize("name", ["schedule_free", "ftrl", "prodigy", "lookahead", "asgd", "storm"])
def test_training_restarts_from_loaded_weights(name, mode):
    trained_model, _, data = start_run("adam", 30)
    model, optimizer, _ = start_run(name, 3)
    getattr(optimizer, mode)()
    model.load_state_dict(trained_model.state_dict())
    with optimizer.averaged():
        assert torch.equal(get_weights(model), get_weights(trained_model))
    run_steps(model, optimizer, data, 7)
    run_steps(trained_model, optim_ref.get(name).optimizer(trained_model.parameters()), data, 7)
    assert torch.equal(get_weights(model), get_weights(trained_model))


@pytest.mark.parametrize(
    ("transform", "expected_step"),
    [
        (lambda x: x.clamp_(-0.3, 0.3), 6),
        (lambda x: x.copy_(x.clone()), 6),
        (lambda x: x.mul_(0.99), 5),
    ],
    ids=["projection", "same-values", "rescaling"],
)
def test_transform_after_every_step_restarts_at_most_once(transform, expected_step):
    model, optimizer, data = start_run("lookahead", 1)
    for _ in range(5):
        transform(model[0].weight.detach())
        run_steps(model, optimizer, data)
    assert optimizer.state[model[0].weight]["step"] == expected_step
