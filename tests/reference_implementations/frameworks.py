"""Record Keras, optax and Paddle on cases that the 4×3 matrix of frameworks.json does not cover.

The cases derive from each dialect's signature: defaults, large values and each boolean option, on
vectors and 3-D kernels, with small gradients, a learning rate schedule and a long float32 run. The
code that `convert` generates is also run and recorded.
"""

from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import optim_ref
from optim_ref.verify.gradient_sequences import (
    GradientSequence,
    compute_relative_errors,
    run_sequence,
)
from tests.reference_implementations.libraries import import_object
from tests.support.settings import get_large_configuration, get_option_choices, try_configuration

RECORDING_PATH = Path(__file__).parent.parent / "data" / "dialects.npz"
SHAPES = ((4, 3), (5,), (2, 4, 3))
DISTRIBUTION_NAMES = {"keras": "keras", "optax": "optax", "paddle": "paddlepaddle"}


@dataclass(frozen=True)
class Case:
    name: str
    options: dict
    steps: int = 10
    gradient_scale: float = 1.0
    has_schedule: bool = False
    dtype: str = "float64"

    @property
    def stream(self):
        """The initial parameters, gradients and learning rate factors."""
        rng = np.random.default_rng(0)
        shapes = SHAPES if self.dtype == "float64" else SHAPES[:1]
        start = tuple(rng.normal(size=shape).astype(self.dtype) for shape in shapes)
        samples = (
            rng.normal(size=(self.steps, *shape)) + rng.normal(size=shape) / 4 for shape in shapes
        )
        gradients = tuple((self.gradient_scale * x).astype(self.dtype) for x in samples)
        factors = np.resize([0.5, 1, 1, 0.25, 0.125] if self.has_schedule else [1.0], self.steps)
        return GradientSequence(self.name, start, gradients, factors)

    @property
    def recorded_steps(self):
        """A slice of five evenly spaced steps that ends at the last one."""
        return slice(self.steps // 5 - 1, None, self.steps // 5)

    @property
    def tolerance(self):
        """The relative tolerance. Paddle, and optax's Adafactor, store options in float32."""
        if self.dtype == "float32":
            return 1e-3
        return 1e-4 if self.name.startswith(("paddle", "optax.adafactor")) else 1e-8


def generate_cases(name):
    """Yield the recording's key and the case for each configuration of the dialect `name`."""
    base = get_large_configuration(name)
    options = dict(base.chosen)
    if name == "paddle.Rprop":  # Paddle requires learning_rate to be within this range
        options["learning_rate_range"] = (0.1, 1.5)
    has_schedule = "rprop" not in name.lower()  # its learning rate is only the initial step size
    yield f"{name} defaults", Case(name, {})
    yield f"{name} small gradients", Case(name, {}, gradient_scale=1e-6)
    yield f"{name} large values", Case(name, options, has_schedule=has_schedule)
    yield f"{name} long float32", Case(name, {}, steps=2000, dtype="float32")
    for option, choices in get_option_choices(name).items():
        if "clip" in option and not base.options[option]:
            overrides = [{"clipnorm": None, option: choices[0]}]
        else:
            flags = [value for value in choices if value is None or isinstance(value, bool)]
            overrides = [{option: value} for value in flags if value != base.options[option]]
        for override in overrides:
            if try_configuration(base, override):
                case = Case(name, options | override, has_schedule=has_schedule)
                yield f"{name} {override}", case


@cache
def get_cases():
    """Return the cases of every dialect of a current framework version, by recording key."""
    prefixes = tuple(f"{framework}." for framework in DISTRIBUTION_NAMES)
    names = [name for name in optim_ref.names() if name.startswith(prefixes) and "@" not in name]
    return {key: case for name in names for key, case in generate_cases(name)}


# (source algorithm, options, target frameworks)
CONVERSIONS = [
    ("torch.SGD", {"momentum": 0.8, "nesterov": True}, "optax paddle"),
    ("torch.SGD", {"weight_decay": 0.1, "maximize": False}, "keras optax paddle"),
    ("torch.Adam", {"weight_decay": 0.1, "maximize": True}, "optax"),
    ("torch.Adam", {"amsgrad": True}, "paddle"),
    ("torch.AdamW", {}, "optax paddle"),
    ("torch.Adadelta", {}, "keras optax paddle"),
    ("torch.RMSprop", {"centered": True}, "optax"),
    ("torch.Adamax", {}, "optax"),
    ("torch.RAdam", {}, "paddle"),
    ("torch.Rprop", {}, "paddle"),
    ("keras.Adagrad", {}, "optax paddle"),
    ("keras.RMSprop", {"momentum": 0.8, "global_clipnorm": 2.0}, "optax"),
    ("keras.Nadam", {}, "paddle"),
    ("keras.Lion", {"weight_decay": 0.1, "clipvalue": 0.5}, "optax"),
    ("optax.nadam", {}, "paddle"),
    ("optax.lamb", {}, "keras paddle"),
    ("heavy_ball", {}, "keras"),
]


def get_conversions():
    """Return each conversion's source case and target framework, by recording key."""
    return {
        f"{name} {options} to {target}": (Case(name, options), target)
        for name, options, targets in CONVERSIONS
        for target in targets.split()
    }


def compute_max_error(case, expected):
    """Return the largest relative error of the dialect against the trajectory `expected`."""
    sequence = case.stream
    trajectory = run_sequence(optim_ref.get(case.name, **case.options).optimizer, sequence)
    return compute_relative_errors(expected, trajectory[case.recorded_steps], sequence).max()


def run_keras(make_optimizer, sequence, learning_rate):
    keras = import_object("keras")
    keras.config.set_floatx(str(sequence.flat_initial_params.dtype))
    keras.config.set_x64_mode("explicit_x64")
    optimizer = make_optimizer(learning_rate)
    params = [keras.Variable(x) for x in sequence.initial_params]
    for t, factor in enumerate(sequence.lr_factors):
        if learning_rate:
            optimizer.learning_rate = learning_rate * factor
        optimizer.apply([keras.ops.convert_to_tensor(g[t]) for g in sequence.gradients], params)
        yield [p.numpy() for p in params]


def run_optax(make_optimizer, sequence, learning_rate):
    optax, jax = import_object("optax"), import_object("jax")

    def step(factor, gradients, state, params):
        optimizer = make_optimizer(learning_rate and learning_rate * factor)
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    if len(sequence.lr_factors) > 100:
        step = jax.jit(step, static_argnums=0)
    params = list(map(jax.numpy.asarray, sequence.initial_params))
    state = make_optimizer(learning_rate).init(params)
    for t, factor in enumerate(sequence.lr_factors.tolist()):
        gradients = [jax.numpy.asarray(g[t]) for g in sequence.gradients]
        params, state = step(factor, gradients, state, params)
        yield params


def run_paddle(make_optimizer, sequence, learning_rate):
    paddle = import_object("paddle")
    paddle.set_default_dtype(str(sequence.flat_initial_params.dtype))
    params = [paddle.create_parameter(x.shape, str(x.dtype)) for x in sequence.initial_params]
    for p, x in zip(params, sequence.initial_params, strict=True):
        p.set_value(x)
    optimizer = make_optimizer(learning_rate, parameters=params)
    for t, factor in enumerate(sequence.lr_factors.tolist()):
        if (sequence.lr_factors != 1).any():
            optimizer.set_lr(learning_rate * factor)
        optimizer.clear_grad()
        pairs = zip(params, sequence.gradients, strict=True)
        linear_loss = sum((p * paddle.to_tensor(g[t])).sum() for p, g in pairs)
        linear_loss.backward()
        optimizer.step()
        yield [p.numpy().copy() for p in params]


RUNNERS = {"keras": run_keras, "optax": run_optax, "paddle": run_paddle}


def compute_trajectory(framework, make_optimizer, case, learning_rate=None):
    """Run `case` in `framework`, and return the flattened parameters at the recorded steps.

    `make_optimizer` takes the learning rate, and for Paddle also `parameters`. If `learning_rate`
    is None, `make_optimizer` chooses it, and `case` must have no schedule.
    """
    iterates = RUNNERS[framework](make_optimizer, case.stream, learning_rate)
    trajectory = np.array([np.concatenate([np.ravel(x) for x in params]) for params in iterates])
    return trajectory[case.recorded_steps]


def get_constructor(dialect_name):
    framework, _, name = dialect_name.partition(".")
    if dialect_name == "optax.muon":
        return import_object("optax.contrib.muon")
    module = {"keras": "keras.optimizers", "optax": "optax", "paddle": "paddle.optimizer"}
    return import_object(f"{module[framework]}.{name}")


def run_case(case):
    """Return the trajectory of the framework's optimizer that `case.name` reproduces."""
    framework = case.name.partition(".")[0]
    constructor = get_constructor(case.name)

    def make_optimizer(learning_rate, **kwargs):
        return constructor(**case.options | {"learning_rate": learning_rate} | kwargs)

    learning_rate = optim_ref.get(case.name, **case.options).options["learning_rate"]
    return compute_trajectory(framework, make_optimizer, case, learning_rate)


def run_converted_code(case, framework, code):
    """Return the trajectory of the `optimizer` that `code` defines in `framework`."""

    def make_optimizer(_, parameters=()):
        namespace = {
            framework: import_object(framework),
            "model": SimpleNamespace(parameters=lambda: parameters),
        }
        exec(code, namespace)
        return namespace["optimizer"]

    return compute_trajectory(framework, make_optimizer, case)


def record_trajectories():
    """Store the trajectories, converted code and versions; return the number of trajectories."""
    arrays = {key: run_case(case) for key, case in get_cases().items()}
    for key, (case, target) in get_conversions().items():
        code = optim_ref.convert(optim_ref.get(case.name, **case.options), target).code
        arrays |= {key: run_converted_code(case, target, code), f"code of {key}": code}
    for framework, distribution_name in DISTRIBUTION_NAMES.items():
        arrays[f"version of {framework}"] = version(distribution_name)
    np.savez_compressed(RECORDING_PATH, **arrays)
    return len(get_cases()) + len(get_conversions())


@cache
def load_recording():
    with np.load(RECORDING_PATH) as archive:
        return dict(archive)
