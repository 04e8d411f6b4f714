"""Steps with `capturable=True`.

Without a GPU, a graph is emulated: the ATen operations of one step are recorded and then replayed
on the same tensors, so any value that the step took from Python stays constant, as in a CUDA graph.
"""

import copy
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import optim_ref
from optim_ref.torch_utils.compat import EagerDispatchMode
from optim_ref.training.executors import triton_kernel
from tests.support.rule_source import load_rule
from tests.support.triton_host import interpret_kernels, select_triton_device
from tests.training.helpers import DEVICES, assert_identical, make_sparse_gradient

REJECTED_NAMES = {
    *("lbfgs", "sam", "sophia", "storm", "svrg", "torch.LBFGS"),  # call a closure
    *("distributed_shampoo", "galore", "psgd", "shampoo", "soap"),  # factor a matrix
    "optax.rprop",  # selects its rule by the value of the tensor lr
}
STEP_COUNT = 12  # past RAdam's change of branch, and two of Lookahead's periods
# These read a tensor on the host, or copy one from it
HOST_OPERATORS = {"_local_scalar_dense", "equal", "is_nonzero", "lift_fresh", "nonzero"}


@contextmanager
def emulate_capture():
    with mock.patch.multiple(
        torch.cuda, is_initialized=lambda: True, is_current_stream_capturing=lambda: True
    ):
        yield


class RecordedGraph(EagerDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator.overloadpacket.__name__ not in HOST_OPERATORS
        result = operator(*args, **kwargs or {})
        if operator.namespace == "aten":
            self.calls.append((operator, (args, kwargs or {}), result))
        return result

    def record_kernel(self, run_program, *arguments):
        """A Triton kernel is no ATen operation, so it is recorded separately."""
        run_program(*arguments)
        self.calls.append((run_program, (arguments, {}), None))

    @torch.no_grad()
    def replay(self):
        values = {}
        for operator, arguments, result in self.calls:
            args, kwargs = tree_map_only(torch.Tensor, lambda x: values.get(x, x), arguments)
            outputs = tree_leaves(operator(*args, **kwargs))
            values.update(zip(tree_leaves(result), outputs, strict=True))


def capture_step(optimizer, device):
    """Take one step while capturing it, and return a function that takes another."""
    if device == "cpu":
        graph = RecordedGraph()
        record_kernel = partial(graph.record_kernel, triton_kernel.run_program)
        with (
            emulate_capture(),
            graph,
            mock.patch.object(triton_kernel, "run_program", record_kernel),
        ):
            optimizer.step()
    else:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            optimizer.step()
        graph.replay()
    return graph.replay


class Run:
    """Random gradients and a decaying learning rate, both written in place."""

    def __init__(self, algorithm, shapes, device="cpu", dtype=torch.float64, group=(), **settings):
        self.generator = torch.Generator().manual_seed(0)
        self.params = [torch.randn(x, generator=self.generator).to(device, dtype) for x in shapes]
        for param in self.params:
            param.grad = torch.zeros_like(param)
        group = {"params": self.params, **dict(group)}
        self.optimizer = algorithm.optimizer([group], **settings)
        if "lr" in group:
            group["lr"] = torch.tensor(group["lr"], dtype=torch.float64, device=device)

    def write_inputs(self):
        self.optimizer.param_groups[0].get("lr", torch.ones(())).mul_(0.9)
        for param in self.params:
            if param.grad is not None:
                param.grad.copy_(torch.randn(param.shape, generator=self.generator))

    def take_steps(self, count, step=None):
        for _ in range(count):
            self.write_inputs()
            (step or self.optimizer.step)()
        return self

    def replay_steps(self, count):
        self.take_steps(1).write_inputs()
        return self.take_steps(count - 2, capture_step(self.optimizer, self.params[0].device.type))

    def get_results(self):
        with self.optimizer.averaged():
            evaluation_point = copy.deepcopy(self.params)
        state = self.optimizer.state_dict()["state"]
        state = tree_map_only((float, int), partial(torch.tensor, dtype=torch.float64), state)
        return self.params, evaluation_point, state


def assert_equal_runs(actual, expected, tolerance=1e-9):
    torch.testing.assert_close(
        actual.get_results(),
        expected.get_results(),
        rtol=tolerance,
        atol=tolerance,
        check_device=False,
    )


def assert_replay_matches_default_steps(*arguments, tolerance=1e-9, **options):
    actual = Run(*arguments, capturable=True, **options).replay_steps(STEP_COUNT)
    assert_equal_runs(actual, Run(*arguments, **options).take_steps(STEP_COUNT), tolerance)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", sorted({*optim_ref.names()} - REJECTED_NAMES))
def test_replay_matches_default_steps(name, device):
    shapes = [(4, 3)] if name == "torch.Muon" else [(4, 3), (5,)]
    assert_replay_matches_default_steps(optim_ref.get(name), shapes, device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("torch.NAdam", [()], {}),
        ("adamw", [(5,)], {"dtype": torch.bfloat16, "tolerance": 1e-6}),
        ("schedule_free", [(5,)], {"dtype": torch.float32, "tolerance": 1e-6}),
        ("muon", [(3, 4, 2)], {"group": {"layout": "stacked"}}),
        ("keras.Adam", [(5,), (3,)], {"group": {"global_clipnorm": 0.5}}),
    ],
)
def test_replay_of_other_dtypes_and_layouts(name, shapes, options, device):
    assert_replay_matches_default_steps(optim_ref.get(name), shapes, device, **options)


@pytest.mark.parametrize("device", DEVICES)
def test_replay_follows_branches_on_the_learning_rate_and_aliased_state(device, tmp_path):
    loop = "c = a; a = b; b = c + grad(theta)"
    loop += "\nif lr < 0.06 and t % 2 == 0:\n    theta = theta - lr * a"
    rule = load_rule(tmp_path, loop, start="a = theta; b = theta")
    assert_replay_matches_default_steps(rule, [(5,)], device)


def test_replay_advances_a_shared_counter_without_a_gradient():
    run = Run(optim_ref.get("keras.Adam"), [(5,), (3,)], capturable=True)
    run.params[1].grad = None
    assert run.replay_steps(5).optimizer.state_dict()["state"][1] == {"step": 5}


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["torch.NAdam", "radam", "rprop"])
def test_replay_of_triton_kernel_at_different_step_counts(name, device):
    algorithm, shapes = optim_ref.get(name), [(4, 3), (5,)]
    actual, expected = (Run(algorithm, shapes, device, capturable=x) for x in (True, False))
    for run in actual, expected:
        run.optimizer.state[run.params[1]]["step"] = 7
    with (
        select_triton_device(device),
        mock.patch.object(triton_kernel, "run_program", wraps=triton_kernel.run_program) as spy,
    ):
        actual.replay_steps(STEP_COUNT)
    assert [len(call.args[3]) for call in spy.call_args_list[:2]] == [2, 2]
    assert_equal_runs(actual, expected.take_steps(STEP_COUNT))


@pytest.mark.parametrize("name", ["torch.NAdam", "prodigy"])
@pytest.mark.parametrize("capturable", [False, True])
def test_state_dict_loads_with_or_without_capturable(name, capturable):
    def create_run(capturable):
        return Run(optim_ref.get(name), [(4, 3)], capturable=capturable)

    expected, resumed = create_run(True).take_steps(3), create_run(capturable)
    resumed.params[0].copy_(expected.params[0])
    resumed.generator.set_state(expected.generator.get_state())
    resumed.optimizer.load_state_dict(expected.optimizer.state_dict())
    assert_equal_runs(resumed.take_steps(3), expected.take_steps(3), 0 if capturable else 1e-9)


def test_copy_of_an_optimizer_is_capturable():
    run = Run(optim_ref.get("adam"), [(3,)], capturable=True)
    assert_equal_runs(copy.deepcopy(run).replay_steps(4), run.take_steps(4), tolerance=0)


@pytest.mark.parametrize("device", DEVICES)
def test_capturing_a_default_step_raises(device):
    run = Run(optim_ref.get("adam"), [(3,)], device).take_steps(1)
    with pytest.raises(RuntimeError, match="capturable=True"):
        capture_step(run.optimizer, device)
    assert run.optimizer.state[run.params[0]]["step"] == 1


@pytest.mark.parametrize("select_backend", [nullcontext, interpret_kernels])
def test_capturing_the_first_step_raises_and_stores_no_state(select_backend):
    run = Run(optim_ref.get("adam"), [(3,)], capturable=True)
    with select_backend(), pytest.raises(RuntimeError, match="take one step outside"):
        capture_step(run.optimizer, "cpu")
    assert not any(run.optimizer.state.values())


@pytest.mark.parametrize("name", sorted(REJECTED_NAMES))
def test_rule_that_waits_for_the_device_is_rejected(name):
    run = Run(optim_ref.get(name), [(3, 3)], capturable=True)
    closure = mock.Mock(return_value=0.0)
    with pytest.raises(ValueError, match="does not support capturable=True"):
        run.optimizer.step(closure, full=closure, curvature=closure)
    assert not run.optimizer.state


def test_loop_on_the_step_count_is_rejected(tmp_path):
    rule = load_rule(tmp_path, "g = grad(theta)\nfor j in upto(t):\n    theta = theta - lr * g")
    with pytest.raises(ValueError, match="a loop whose length changes"):
        Run(rule, [(3,)], capturable=True).take_steps(1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda group, x: group.update(eps=torch.tensor(1e-8)), "only lr may be a tensor"),
        (lambda group, x: group.update(lr=torch.ones((), device="meta")), "lr is on meta"),
        (lambda group, x: setattr(x, "grad", make_sparse_gradient(x, [0], x[:1])), "sparse"),
    ],
)
def test_input_that_waits_for_the_device_is_rejected(change, message):
    run = Run(optim_ref.get("adam"), [(3, 2)], capturable=True)
    change(run.optimizer.param_groups[0], run.params[0])
    before = run.params[0].clone()
    with pytest.raises(ValueError, match=message):
        run.optimizer.step()
    assert_identical(run.params[0], before)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, {"capturable": True}], ids=str)
@pytest.mark.parametrize("name", ["torch.AdamW", "radam", "lamb", "muon"])
def test_step_does_not_synchronize(name, settings):
    run = Run(optim_ref.get(name), [(4, 3), (5,)], "cuda", torch.float32, **settings).take_steps(1)
    if not settings:  # the default step reads a tensor learning rate
        run.optimizer.param_groups[0]["lr"] = 0.01
    torch.cuda.set_sync_debug_mode("error")
    try:
        run.optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert run.optimizer.state[run.params[0]]["step"] == 2
