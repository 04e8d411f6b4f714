"""An optimizer's settings in another framework.

Candidates are proposed by matching the rule's values, and one is called exact only after it has
followed the original on every hard stream.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

import numpy as np

from optim_ref.catalogue import FRAMEWORKS, get, names
from optim_ref.cli.files import load
from optim_ref.definition import Algorithm
from optim_ref.language.options import format_suggestion
from optim_ref.verify import codegen
from optim_ref.verify.diff import ANOTHER_RULE, causes, share
from optim_ref.verify.gradient_sequences import (
    GradientSequence,
    compute_relative_errors,
    drift,
    run_sequence,
    select_sequences,
)
from optim_ref.verify.option_mapping import (
    as_algorithm,
    generate_equivalent_values,
    values_of,
    wiring,
    with_values,
)

EXACT = 1e-9
_CLIPS = {"clip_each_tensor", "clip_whole_model", "clip_each_element"}
_ESSENTIAL = {
    "beta1",
    "beta2",
    "rho",
    "momentum",
    "eta_up",
    "l1",
}  # nothing else makes up for these

# A variation on one side only, and the values that make up for it if they change at every step:
# (when the original has it, when the candidate has it)
_ROOT = "(1 - {beta2} ** t) ** 0.5"
_PER_STEP: dict[str, tuple[dict[str, str], dict[str, str]]] = {
    "eps_before_correction": ({"eps": "{eps} / " + _ROOT}, {"eps": "{eps} * " + _ROOT}),
    "rectified_eps_before_correction": ({"eps": "{eps} / " + _ROOT}, {"eps": "{eps} * " + _ROOT}),
    "rate_inside_buffer": (
        {"momentum": "{momentum} * last_rate / rate"},
        {"momentum": "{momentum} * rate / last_rate"},
    ),
    "decaying_rate": ({"lr": "rate / (1 + (t - 1) * {kappa})"}, {}),
    "linear_rate": ({"lr": "max(rate - {kappa} * t, {lr_min})"}, {}),
    "uncorrected_square": ({}, {"lr": "rate * " + _ROOT, "eps": "{eps} * " + _ROOT}),
}


@dataclass(frozen=True, repr=False)
class Conversion:
    """`status` is "exact", "per-step" or "impossible". The last has no algorithm and no code."""

    status: Literal["exact", "per-step", "impossible"]
    algorithm: Algorithm | None
    code: str
    reason: str = ""
    per_step: dict[str, str] = field(default_factory=dict)  # by option: its value at step t

    def __repr__(self) -> str:
        verdict = {"per-step": "Exact only with per-step values"}.get(
            self.status, self.status.title()
        )
        return f"{verdict}. {self.reason}".strip() + (f"\n\n{self.code}" if self.code else "")


def _candidates(source: Algorithm, targets: list[str]) -> Iterator[Algorithm]:
    """Dialects under the source's own name come first, then those of its rule."""

    def distance(name: str) -> tuple[bool, bool, bool]:
        stem = source.name.lower().rpartition(".")[2].partition("@")[0]
        own_rule = get(name).variant.rule is source.variant.rule
        return name.lower().partition(".")[2] != stem, not own_rule, "Sparse" in name

    clips = _CLIPS & source.variant.named_variations.keys()
    needed = {key for key, value in values_of(source.variant).items() if value} & _ESSENTIAL
    targets = [name for name in targets if needed <= {key for key, _ in wiring(name).values()}]
    for name in sorted(targets, key=distance):
        for values in generate_equivalent_values(source.variant, name):
            always = {"min_dim_size_to_factor": 1} if name == "optax.adafactor" else {}
            for candidate in with_values(name, values):
                if clips == _CLIPS & candidate.variant.named_variations.keys():
                    yield get(candidate, **always)


def _schedule(source: Algorithm, candidate: Algorithm) -> dict[str, str]:
    """By the rule's names, the per-step values that might close the gap between the two."""
    ours, theirs = source.variant.named_variations, candidate.variant.named_variations
    summed_steps = source.variant.rule in (
        get("heavy_ball").variant.rule,
        get("nesterov").variant.rule,
    )
    has = {*ours, *["rate_inside_buffer"] * summed_steps}
    formulas: dict[str, str] = {}
    for name, options in _PER_STEP.items():
        if (name in has) != (name in theirs):
            formulas |= options[name in theirs]
    if "uncorrected_square" in theirs and "eps_before_correction" in has:
        formulas.pop("eps", None)  # the two cancel
    values = values_of(source.variant)
    wired = {value for value, _ in wiring(candidate.name).values()}
    try:
        return {name: text.format(**values) for name, text in formulas.items() if name in wired}
    except KeyError:
        return {}


def _option_for(candidate: Algorithm, value: str) -> str:
    return next(knob[0] for knob, (name, _) in wiring(candidate.name).items() if name == value)


class _Original:
    """The source's paths, to hold candidates against."""

    def __init__(self, source: Algorithm) -> None:
        self.source = source
        self.path = cache(lambda stream: run_sequence(source.optimizer, stream))
        self.streams = cache(
            lambda tensors: [s.first(tensors=tensors) for s in select_sequences(source)]
        )

    def gap(self, candidate: Algorithm, per_step: Mapping[str, str]) -> float:
        """The gap on the first stream that shows one."""
        rates: list[float] = []

        def before_step(group: dict[str, Any], t: int) -> None:
            rates[t - 1 :] = [group["lr"]]
            scope = {"t": t, "rate": rates[-1], "last_rate": rates[max(t - 2, 0)]}
            for name, formula in per_step.items():
                group["lr" if name == "lr" else _option_for(candidate, name)] = eval(formula, scope)

        def on(stream: GradientSequence, steps: int) -> float:
            try:
                path = run_sequence(
                    candidate.optimizer, stream.first(steps), before_step=before_step
                )
            except (ValueError, ZeroDivisionError):  # a per-step value outside its option's range
                return np.inf
            return float(compute_relative_errors(path, self.path(stream)[:steps], stream).max())

        streams = self.streams(len(candidate.variant.cases))
        trials = [
            (streams[1], 2),
            (streams[0], 2),
            *((stream, len(stream.factors)) for stream in streams),
        ]
        return next((gap for gap in (on(*trial) for trial in trials) if gap > EXACT), 0.0)


def convert(source: Any, to: str) -> Conversion:
    """The settings that give the same steps in a framework, such as "torch", or in one dialect.

    `source` is an Algorithm or its name, or a Keras optimizer's config, as a dict or a JSON file.
    """
    source, targets = load(source), _targets(to)
    framework = targets[0].partition(".")[0]
    if source.inner or "lr" not in source.variant.values:
        return Conversion("impossible", None, "", f"No dialect of {to} has {source.title}.")
    found = _direct(source, targets)
    chained = [
        v for v in source.variant.variations if framework == "optax" and v.name in codegen.CHAINS
    ]
    if found.status == "impossible" and chained:
        kept = tuple(v for v in source.variant.variations if v not in chained)
        values = values_of(source.variant)
        rest = _direct(as_algorithm(replace(source.variant, variations=kept), source), targets)
        if rest.algorithm:
            links = [codegen.CHAINS[v.name].format(**values) for v in chained]
            whole = rest.algorithm.vary(rest.algorithm.name, *chained)
            whole = get(whole, **{name: values[name] for v in chained for name in v.options})
            text = codegen.for_framework(rest.algorithm, rest.per_step, links)
            return replace(rest, algorithm=whole, code=text)
    return _without_clipping(source, targets) or found if found.status == "impossible" else found


def _without_clipping(source: Algorithm, targets: list[str]) -> Conversion | None:
    """Where clipping alone is in the way, say so, and give the rest."""
    clips = [v for v in source.variant.variations if v.name in _CLIPS]
    kept = tuple(v for v in source.variant.variations if v not in clips)
    unclipped = clips and as_algorithm(replace(source.variant, variations=kept), source)
    if not unclipped or not (rest := _direct(unclipped, targets)).algorithm:
        return None
    reason = "It has no option for this:\n" + "\n".join(f"- {v.name}: {v.summary}" for v in clips)
    if targets[0].startswith("torch."):
        calls = (codegen.TORCH_CLIPS[v.name].format(**values_of(source.variant)) for v in clips)
        reason += "\n\nCall this before each step; torch adds 1e-6 to a norm, so it is very near:\n"
        reason += "\n".join(calls)
    return Conversion("impossible", None, "", f"{reason}\n\nThe rest converts. {rest!r}")


def _targets(to: str) -> list[str]:
    if "." in to:
        return [get(to).name]
    if to.lower() not in FRAMEWORKS:
        raise ValueError(
            f"there is no framework {to!r}.{format_suggestion(to, FRAMEWORKS)} "
            f"The frameworks are: {', '.join(FRAMEWORKS)}."
        )
    own = [name for name in names() if name.startswith(f"{to.lower()}.")]
    return [name for name in own if "@" not in name and name != "torch.SparseAdam"]


def _direct(source: Algorithm, targets: list[str]) -> Conversion:
    if source.name in targets and source.definition is get(source.name).definition:
        return Conversion("exact", source, codegen.for_framework(source, {}))
    original = _Original(source)
    candidates = list(_candidates(source, targets))
    for candidate in candidates:
        if not original.gap(candidate, {}):
            return Conversion(
                "exact", candidate, codegen.for_framework(candidate, {}), _limits(source, candidate)
            )
    for candidate in candidates:
        if (per_step := _schedule(source, candidate)) and not original.gap(candidate, per_step):
            by_option = {_option_for(candidate, name): text for name, text in per_step.items()}
            why = " ".join(
                text for name, text in causes(source, candidate).items() if name in _PER_STEP
            )
            if per_step.keys() == {"momentum"}:
                why = "At a constant rate the constants are enough. " + why
            text = codegen.for_framework(candidate, by_option)
            return Conversion("per-step", candidate, text, why.strip(), by_option)
    return Conversion("impossible", None, "", _why_not(source, targets))


def _limits(source: Algorithm, candidate: Algorithm) -> str:
    """Differences that the streams cannot reach."""
    found, notes = causes(source, candidate), []
    if "uncapped_rate" in found:
        steps = values_of(source.variant)["lr"] ** -2
        notes.append(f"That holds for {steps:,.0f} steps; then only one of the two caps its rate.")
    if "other_shapes" in found:
        notes.append(
            "That holds for small vectors and matrices; other shapes are factored differently."
        )
    return " ".join(notes)


def _why_not(source: Algorithm, targets: list[str]) -> str:
    values = values_of(source.variant)
    family = {source.name, *source.definition.parents * ("." in source.name)}
    kin = [
        n
        for n in targets
        if get(n).variant.rule is source.variant.rule or family & {*get(n).definition.parents}
    ]
    near = [candidate for name in kin for candidate in with_values(name, values)]
    if kin and not near:
        return f"{kin[0]} has this rule, but does not accept these values."
    if not near:
        return f"It has no optimizer with the rule of {source.title}."

    def missing(candidate: Algorithm) -> list[str]:
        theirs = values_of(candidate.variant)
        return [name for name, value in values.items() if theirs.get(name, 0) != value]

    nearest = min(near, key=lambda c: (len(missing(c)), len(causes(source, c))))
    found = causes(source, nearest)
    reasons = [
        f"{name}: {text}" for name, text in found.items() if name != ANOTHER_RULE or len(found) == 1
    ]
    reasons = reasons or [f"It cannot be given this value of {', '.join(missing(nearest))}."]
    gap = max(drift(source, nearest, stream) for stream in select_sequences(source, nearest)[:3])
    size = f" It drifts by {share(gap)} of the distance moved." if gap > EXACT else ""
    return f"The nearest is {nearest.name}.{size}\n" + "\n".join(
        f"- {reason}" for reason in reasons
    )
