"""Hypothesis strategies for any algorithm's options, and for parameters."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.support.settings import get_option_choices, try_configuration


def limit_examples(count):
    """Return Hypothesis settings that run the same `count` examples every time."""
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.filter_too_much],
    )


def _perturb_value(value):
    """Return a strategy that scales each float in `value` by a factor in [0.7, 1]."""
    if isinstance(value, tuple):
        return st.tuples(*map(_perturb_value, value))
    if isinstance(value, float):
        return st.floats(0.7, 1).map(lambda factor: factor * value)
    return st.just(value)


def algorithms(name, excluded_options=()):
    """Return a strategy for `name` with any options set, except `excluded_options`."""
    option_strategies = {
        option: st.one_of(*map(_perturb_value, choices))
        for option, choices in get_option_choices(name).items()
        if option not in excluded_options
    }
    return (
        st.fixed_dictionaries({}, optional=option_strategies)
        .map(lambda options: try_configuration(name, options))
        .filter(bool)
    )


def shapes(min_ndim=0, max_ndim=4):
    """Return a strategy for lists of one to three parameter shapes."""
    shape = st.lists(st.integers(1, 4), min_size=min_ndim, max_size=max_ndim).map(tuple)
    return st.lists(shape, min_size=1, max_size=3)
