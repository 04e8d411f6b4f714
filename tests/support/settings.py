"""Option values for any algorithm, derived from the type hints in its signature."""

from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import optim_ref


def generate_values(hint, offset=0.0):
    """Return valid values of the type `hint`, a large one first.

    `offset` shifts the floats, so that different options get different values.
    """
    origin, args = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return [value for member in args for value in generate_values(member, offset)]
    if origin is tuple:
        columns = [generate_values(arg, offset + 0.013 * index) for index, arg in enumerate(args)]
        return list(zip(*columns, strict=False))
    if origin is Literal:
        return list(args)
    if origin is Annotated:
        number_type, interval = args
        if number_type is int:
            return [value for value in (3, 1) if value in interval]
        return _generate_floats(interval, offset)
    return {bool: [True, False], type(None): [None], float: [0.71 - offset], int: [3]}[hint]


def _generate_floats(interval, offset):
    candidates = (0.71 - offset, -0.71 + offset, 2.3 + offset, 0.011 + offset / 20)
    interior_values = [value for value in candidates if value in interval]
    if not interior_values:
        lower_bound = interval.bounds[0]
        interior_values = [lower_bound + 1.3, lower_bound + 3.3]
    special_values = [x for x in (interval.neutral, 0.0) if x is not None and x in interval]
    return interior_values + special_values


def get_option_choices(name):
    """Return the values to test for each option of the algorithm `name`."""
    options = optim_ref.get(name).signature.values()
    return {
        option.name: generate_values(option.hint, 0.031 * index)
        for index, option in enumerate(options)
    }


def try_configuration(name, options):
    """Return the configured algorithm, or None if it rejects `options`."""
    try:
        return optim_ref.get(name, **options)
    except ValueError:  # for example, two options that are mutually exclusive
        return None


def get_large_configuration(name):
    """Return the algorithm with as many options as are compatible enabled or set large."""
    options = {}
    for _ in range(2):  # an option may require a later one
        for option, choices in get_option_choices(name).items():
            if try_configuration(name, options | {option: choices[0]}):
                options[option] = choices[0]
    return optim_ref.get(name, **options)


def generate_configurations(name):
    """Return the default and large configurations, and each of them with one option changed."""
    overrides = [
        {option: value} for option, choices in get_option_choices(name).items() for value in choices
    ]
    configurations = {}
    for base in (optim_ref.get(name), get_large_configuration(name)):
        for override in [{}, *overrides]:
            if algorithm := try_configuration(base, override):
                configurations[repr(algorithm)] = algorithm
    return list(configurations.values())
