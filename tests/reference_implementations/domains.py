"""Probe each numeric option of each dialect with boundary and out-of-range values.

`python -m tests.reference_implementations.domains` stores what Keras, optax and Paddle compute for
each probe.
"""

import json
import math
from functools import cache
from pathlib import Path

import numpy as np

import optim_ref
from optim_ref.verify.option_mapping import get_numeric_options
from tests.reference_implementations import frameworks
from tests.support.settings import get_large_configuration

RECORDING_PATH = Path(__file__).parent.parent / "data" / "domains.npz"
RECORDED_DIALECTS = sorted({case.name for case in frameworks.get_cases().values()})
# Options for which infinity means "no limit", with the index of a tuple's element
UNBOUNDED_OPTIONS = {
    *((option, None) for option in ("t0", "d", "tolerance_grad", "tolerance_change", "threshold")),
    *((option, None) for option in ("clipvalue", "clip_threshold", "clipping_threshold")),
    *[("max_step_size", None), ("step_sizes", 1), ("learning_rate_range", 1)],
}
EXTRA_PROBES = {
    "optax.adadelta": [{"learning_rate": None}],
    "optax.adafactor": [{"learning_rate": None}],
    "optax.muon": [{"ns_coeffs": "standard"}],
    "optax.radam": [{"threshold": 3.999}, {"threshold": 2.0, "b2": 0.5}],
    "optax.sgd": [{"momentum": 0.5, "nesterov": 1}, {"momentum": 0.5, "nesterov": None}],
}


def generate_probes(name):
    """Yield options with one number changed, from the default and the large configuration."""
    for base in optim_ref.get(name), get_large_configuration(name):
        for (option, index), hint in get_numeric_options(name).items():
            is_integer = getattr(hint, "__origin__", hint) is int
            values = [-1, 0] if is_integer else [-0.25, 0.0, 1.0, 1.5]
            for value in values + [math.inf] * ((option, index) in UNBOUNDED_OPTIONS):
                if index is not None:
                    elements = base.options[option]
                    value = (*elements[:index], value, *elements[index + 1 :])
                yield {**base.chosen, option: value}
    yield from EXTRA_PROBES.get(name, [])


def make_case(name, options):
    return frameworks.Case(name, options, steps=5)


def run_framework(name, options):
    """Return the framework's final parameters, or None if it raises an exception."""
    framework = name.partition(".")[0]
    constructor = frameworks.get_constructor(name)
    options = {"learning_rate": optim_ref.get(name).options["learning_rate"]} | options

    def make_optimizer(_, **parameters):
        return constructor(**options, **parameters)

    try:
        return frameworks.compute_trajectory(framework, make_optimizer, make_case(name, options))[
            -1
        ]
    except (ArithmeticError, AssertionError, ValueError):
        return None


def record_probes():
    """Store the probes that each framework accepts, and return their count."""
    arrays = {}
    for name in RECORDED_DIALECTS:
        results = [(options, run_framework(name, options)) for options in generate_probes(name)]
        probes, params = zip(*(pair for pair in results if pair[1] is not None), strict=True)
        arrays |= {f"{name} probes": json.dumps(probes).encode(), f"{name} params": params}
    np.savez_compressed(RECORDING_PATH, **arrays)
    return sum(len(arrays[f"{name} params"]) for name in RECORDED_DIALECTS)


@cache
def load_probes(name):
    """Return (options, final parameters) for each probe that the framework accepted."""
    with np.load(RECORDING_PATH) as archive:
        probes = json.loads(archive[f"{name} probes"].item())
        return list(zip(probes, archive[f"{name} params"], strict=True))


if __name__ == "__main__":
    print(f"Recorded {record_probes()} probes in {RECORDING_PATH}")
