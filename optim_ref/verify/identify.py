"""Identify an unknown optimizer from its updates.

Each known rule is first fitted to the updates at zero parameters, where weight decay has no
effect. The decay is then fitted at nonzero parameters. A fitted candidate is a match only if it
reproduces the optimizer on every stress sequence; those sequences are held out of the fit.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from optim_ref.catalogue import get, names
from optim_ref.compiler.resolution import resolve_variant
from optim_ref.definition import Algorithm
from optim_ref.dialects.dialect import extend_variant
from optim_ref.dialects.variations.common import ascent, coupled_decay, decoupled_decay
from optim_ref.language.ir import Rule
from optim_ref.language.variant import Variant
from optim_ref.verify.fitting import FIT_TOLERANCE, FITTABLE_VALUES, Fit
from optim_ref.verify.gradient_sequences import (
    GradientSequence,
    OptimizerFactory,
    build_stress_sequences,
    compute_relative_errors,
    run_sequence,
)
from optim_ref.verify.option_mapping import (
    OptionKey,
    format_options,
    generate_configurations,
    generate_equivalent_values,
    get_bound_value_names,
    get_rule_values,
    infer_bindings,
    list_switch_combinations,
    try_configure,
)

_MATCH_TOLERANCE = 1e-8
_SUPPORTED_FAMILIES = (
    *("sgd", "heavy_ball", "nesterov", "adagrad", "rmsprop", "adadelta"),
    *("adam", "adamw", "amsgrad", "adamax", "nadam", "radam", "adabelief", "adopt"),
)
# Values that add a variation when they are nonzero, each with a number that enables it
_ENABLING_VALUES = {
    "momentum": 0.9,
    "dampening": 0.1,
    "s_init": 0.1,
    "kappa": 0.01,
    "eps_root": 1e-12,
}


@dataclass(frozen=True, repr=False)
class Identification:
    """The result of `identify`. It is true if there is a match, and its repr is the report."""

    matches: list[Algorithm]  # each with its fitted options

    def __bool__(self) -> bool:
        return bool(self.matches)

    def __repr__(self) -> str:
        if not self.matches:
            return f"No match. The families covered are: {', '.join(_SUPPORTED_FAMILIES)}."
        heading = "It behaves exactly as" + (" each of these:" if len(self.matches) > 1 else ":")
        calls = [f"  {match.name}({format_options(match)})" for match in self.matches]
        return "\n".join([heading, *calls])


def identify(make_optimizer: OptimizerFactory) -> Identification:
    """Find every known algorithm that takes the same steps as an unknown optimizer.

    Args:
        make_optimizer: A function that creates a torch optimizer from a list of parameters.

    Returns:
        A report whose `matches` lists the algorithms, each with its fitted `options`.
    """
    try:
        fitted_variants = list(_fit_variants(make_optimizer))
    except (ValueError, TypeError) as error:
        if _indicates_unsupported_optimizer(error):
            return Identification([])
        raise
    get_expected = cache(lambda sequence: run_sequence(make_optimizer, sequence))
    sequences = build_stress_sequences()
    # Three steps at a changing rate reject most candidates
    trials = [sequences["a changing rate"].truncate(3), *sequences.values()]

    def reproduces_optimizer(candidate: Algorithm) -> bool:
        errors = (
            compute_relative_errors(
                run_sequence(candidate.optimizer, sequence), get_expected(sequence), sequence
            )
            for sequence in trials
        )
        return all(step_errors.max() < _MATCH_TOLERANCE for step_errors in errors)

    matches = []
    for name in _list_supported_names():
        candidates = _list_candidates(name, fitted_variants)
        if match := next(filter(reproduces_optimizer, candidates), None):
            matches.append(match)
    return Identification(matches)


def _indicates_unsupported_optimizer(error: Exception) -> bool:
    """Return whether the optimizer rejected a vector parameter, or a step without a closure."""
    if isinstance(error, ValueError):
        return "2D" in str(error) or "two axes" in str(error)
    return "closure" in str(error)


@cache
def _list_supported_names() -> list[str]:
    """List the published algorithms of the supported families, and their dialects."""
    return [
        name
        for name in names()
        if (get(name).definition.parents[0] if "." in name else name) in _SUPPORTED_FAMILIES
    ]


def _list_candidates(name: str, fitted_variants: list[Variant]) -> list[Algorithm]:
    """List the configurations of the algorithm `name` for the fitted values, shortest first."""
    bound_names = get_bound_value_names(name)
    distinct_value_sets = {
        tuple(values.items())
        for variant in fitted_variants
        for values in generate_equivalent_values(variant, name)
    }
    candidates = {}
    for values in map(dict, distinct_value_sets):
        nonzero_names = {value_name for value_name, value in values.items() if value}
        if nonzero_names & FITTABLE_VALUES <= bound_names:
            for candidate in generate_configurations(name, values):
                candidates[repr(candidate)] = candidate
    return sorted(candidates.values(), key=_rank_by_length)


def _rank_by_length(algorithm: Algorithm) -> tuple[int, str]:
    """Return a sort key: the printed length of the non-default options, at least 12 for each."""
    length = sum(
        max(len(repr(value)), 12)
        for name, value in algorithm.options.items()
        if value != algorithm.signature[name].default
    )
    return length, repr(algorithm)


@cache
def _build_probe_sequence(initial_value: float) -> GradientSequence:
    """Build a sequence whose elements have gradient scales from 1e-11 to 100, to expose eps."""
    rng = np.random.default_rng(1)
    element_scales = np.geomspace(1e-11, 100, 14)
    step_scales = np.r_[[1.0] * 6, [0.05] * 8, [1.0] * 6][:, None]
    gradients = (rng.normal(size=(20, 14)) + 0.7) * element_scales * step_scales
    factors = np.r_[[1.0] * 9, [0.3] * 5, [0.8] * 6]
    start = np.full(14, initial_value)
    return GradientSequence("probe", (start,), (gradients,), factors, resets_parameters=True)


@cache
def _list_base_variants() -> list[Variant]:
    """List one variant for each distinct elementwise rule, without weight decay or ascent."""
    variants_by_rule: dict[Rule, Variant] = {}
    for name in _list_supported_names():
        keys = {binding.value_name: key for key, binding in infer_bindings(name).items()}
        choices: dict[OptionKey, tuple[float, ...]] = {
            keys[value_name]: (0, number)
            for value_name, number in _ENABLING_VALUES.items()
            if value_name in keys
        }
        if "weight_decay" in keys:
            choices[keys["weight_decay"]] = (0,)
        for switches in list_switch_combinations(name):
            for numbers in itertools.product(*choices.values()):
                algorithm = try_configure(name, switches, dict(zip(choices, numbers, strict=True)))
                if not algorithm or switches.get("maximize") or algorithm.defect:
                    continue
                variant = algorithm.variant
                if resolve_variant(variant, matrix=True)[0].is_elementwise:
                    variants_by_rule.setdefault(resolve_variant(variant, matrix=False)[0], variant)
    return list(variants_by_rule.values())


def _fit_variants(make_optimizer: OptimizerFactory) -> Iterator[Variant]:
    """Yield the variants that fit the optimizer's updates, without and with weight decay."""
    zero_probe, unit_probe = _build_probe_sequence(0.0), _build_probe_sequence(1.0)
    updates_at_zero = run_sequence(make_optimizer, zero_probe)
    updates_at_one = run_sequence(make_optimizer, unit_probe) - 1.0
    if not np.isfinite([updates_at_zero, updates_at_one]).all() or not updates_at_zero.any():
        return
    for fit in _fit_base_variants(zero_probe, updates_at_zero):
        variant = fit.build_variant()
        yield variant
        if "weight_decay" in variant.rule.options:
            continue
        for decay in (coupled_decay, decoupled_decay):
            decayed_variant = extend_variant(variant, decay)
            decay_fit = Fit(decayed_variant, unit_probe, updates_at_one, ["weight_decay"])
            decay_fit.refine(sample_count=30, start_count=2, max_evaluations=40)
            if decay_fit.error < 100 * FIT_TOLERANCE:
                yield decay_fit.build_variant()


def _fit_base_variants(sequence: GradientSequence, updates: np.ndarray) -> list[Fit]:
    """Fit every base variant, and return the successful fits that have the fewest free values."""
    is_ascent = (updates * sequence.gradients[0])[:2].sum() > 0
    fits = []
    for base_variant in _list_base_variants():
        variant = extend_variant(base_variant, ascent.when(is_ascent))
        free_names = [
            name for name in get_rule_values(variant) if name in FITTABLE_VALUES - {"weight_decay"}
        ]
        fit = Fit(variant, sequence, updates, free_names)
        fits.append(fit.refine(sample_count=16, start_count=1, max_evaluations=12))
    fits.sort(key=lambda fit: fit.error)
    for fit in fits[:12]:
        fit.refine(sample_count=100, start_count=2, max_evaluations=40)
    for fit in fits[:48]:
        if min(other.error for other in fits) > FIT_TOLERANCE:
            fit.refine(sample_count=400, start_count=8, max_evaluations=40)
    successes = [fit for fit in fits if fit.error < FIT_TOLERANCE]
    successes.sort(key=lambda fit: len(fit.free_names))
    # A fit with two or more extra values only contains a simpler rule as a special case
    return [fit for fit in successes if len(fit.free_names) <= len(successes[0].free_names) + 1]
