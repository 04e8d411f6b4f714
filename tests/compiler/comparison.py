"""Compare backends with the reference on generated rules, and count the outcomes."""

import re
import traceback
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from time import process_time
from typing import NamedTuple
from unittest import mock

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis.internal.conjecture import providers

from optim_ref import RuleError
from tests.compiler.backends import BACKENDS, DeclinedError, Task, build_noisy_problem
from tests.compiler.reference import DivergenceError, Reference, compute_error
from tests.compiler.rule_strategies import VARIABLE_NAMES, generate_rule_cases
from tests.compiler.splicing import build_reference_source

TOLERANCE = 1e-9
FILE_NUMBERS = count()  # source files are cached by path, so each rule needs a new path


class Outcome(NamedTuple):
    """`stage` is a backend, "parser" or "reference". `kind` groups outcomes with similar causes."""

    stage: str
    status: str  # "agreed", "declined", "failed", "rejected" or "skipped"
    kind: str = ""
    detail: str = ""
    seconds: float = 0.0


def draw_cases(case_count, random_seed):
    """Return `case_count` distinct cases, as a function of `random_seed`."""
    cases = []

    @seed(random_seed)
    @settings(
        max_examples=case_count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(generate_rule_cases())
    def collect_case(case):
        cases.append(case)

    # Hypothesis also draws the literals of every imported module, which vary with the test order
    with mock.patch.multiple(
        providers, _get_local_constants=providers.Constants, CONSTANTS_CACHE={}
    ):
        collect_case()
    return cases


def normalize_message(message):
    """Remove the code, variable names and numbers from the first line of an error message."""
    names = "|".join(["g", "theta", *VARIABLE_NAMES])
    message = message.partition("\n")[0].partition(" Did you mean")[0]
    return re.sub(rf"`.*?`|'.*?'|\[.*\]|\(.*\)|\b({names})(_old)?\b|\d+", "_", message)[:100]


def describe_exception(stage, error):
    kind = f"{type(error).__name__}: {normalize_message(str(error))}"
    return Outcome(stage, "failed", kind, "".join(traceback.format_exception(error, limit=-3)))


def load_algorithm(case, path):
    """Define the algorithm from a file at `path`, and validate it for both swept values."""
    text, namespace = case.format_module(), {"__name__": path.stem}
    path.write_text(text, "utf-8")
    try:
        exec(compile(text, path, "exec"), namespace)
        namespace["rule"].with_options(
            **{case.settings.swept_option: case.settings.swept_values[1]}
        )
    finally:
        path.unlink()
    return namespace["rule"]


def classify_rejection(error, case, path):
    match = re.match(rf"{re.escape(str(path))}, line (\d+): (.*)", str(error))
    if not match or not 1 <= int(match[1]) <= case.format_module().count("\n"):
        return Outcome("parser", "failed", "RuleError without the file and line", str(error))
    return Outcome("parser", "rejected", normalize_message(match[2]), str(error))


def compare_backend(name, task, references):
    """Return the outcome of one backend. Its run `i` is compared with `references[i % 2]`."""
    try:
        with np.errstate(all="ignore"):
            trajectories = BACKENDS[name](task)
        pairs = [(actual, references[i % 2]) for i, actual in enumerate(trajectories)]
        assert {actual.shape for actual, _ in pairs} == {references[0].trajectory.shape}
    except DeclinedError as error:
        return Outcome(name, "declined", normalize_message(str(error)))
    except Exception as error:
        return describe_exception(name, error)
    outcome = Outcome(name, "agreed")
    for index, (actual, reference) in enumerate(pairs):
        error = compute_error(actual, reference.trajectory)
        if error <= TOLERANCE:
            continue
        if reference.is_ill_conditioned:
            outcome = Outcome(name, "skipped", "ill-conditioned")
            continue
        kind = "mismatch below 1e-6" if error < 1e-6 else "mismatch"
        detail = f"run {index} has error {error:.3g}\nactual: {actual.tolist()}"
        return Outcome(name, "failed", kind, f"{detail}\nexpected: {reference.trajectory.tolist()}")
    return outcome


def compare_case(case, backend_names, directory):
    """Return one outcome for each backend, or one for the parser or the reference."""
    path = directory / f"rule{next(FILE_NUMBERS)}.py"
    try:
        algorithm = load_algorithm(case, path)
    except RuleError as error:
        return [classify_rejection(error, case, path)]
    except Exception as error:
        return [describe_exception("parser", error)]
    matrix, noise, scheduled, swept_option, swept_values = case.settings
    task = Task(case, algorithm, build_noisy_problem(matrix, noise))

    @cache
    def get_references(scheduled):
        options = [{swept_option: value} for value in swept_values]
        return [Reference(case.source, task.problem, values, scheduled) for values in options]

    try:
        references = {x: get_references(scheduled and x != "latex") for x in backend_names}
    except DivergenceError:
        return [Outcome("reference", "skipped", "non-finite or huge")]
    except Exception as error:  # the parser should have rejected the rule
        return [describe_exception("reference", error)]
    outcomes = []
    for name in backend_names:
        start_time = process_time()
        outcome = compare_backend(name, task, references[name])
        outcomes.append(outcome._replace(seconds=process_time() - start_time))
    return outcomes


def format_failure(case, failures):
    """Return the module of `case`, followed by comments with its failures and its reference."""
    sections = [f"{failure.stage}: {failure.kind}\n{failure.detail}" for failure in failures]
    if ".vary(" in case.format_module():
        sections.append("Reference:\n" + build_reference_source(case.source))
    lines = "\n\n".join(sections).splitlines()
    return case.format_module() + "\n" + "".join(f"# {line}".rstrip() + "\n" for line in lines)


@dataclass
class Report:
    """Outcome counts of many cases."""

    rule_counts: Counter = field(default_factory=Counter)
    status_counts: Counter = field(default_factory=Counter)  # by (stage, status)
    kind_counts: Counter = field(default_factory=Counter)  # by (status, stage, kind)
    feature_counts: Counter = field(default_factory=Counter)
    seconds: Counter = field(default_factory=Counter)

    def add_case(self, case, outcomes):
        statuses = {outcome.status for outcome in outcomes}
        self.rule_counts.update(["generated", *(statuses & {"rejected", "skipped", "failed"})])
        self.rule_counts["compared"] += any(outcome.stage in BACKENDS for outcome in outcomes)
        self.rule_counts["intentionally invalid"] += "invalid" in case.features
        self.feature_counts.update(case.features)
        for outcome in outcomes:
            self.status_counts[outcome.stage, outcome.status] += 1
            self.seconds[outcome.stage] += outcome.seconds
            if outcome.kind:
                self.kind_counts[outcome.status, outcome.stage, outcome.kind] += 1

    def count_comparisons(self, backend_name):
        return sum(self.status_counts[backend_name, status] for status in ("agreed", "failed"))

    def select_backends(self, backend_names, intervals):
        """Return the backends for the next case: one in `intervals[name]` cases is compared."""
        case_number = self.rule_counts["generated"] + 1
        return [
            name
            for name in backend_names
            if self.count_comparisons(name) < case_number // intervals.get(name, 1)
        ]

    def format_counts(self):
        totals = ("generated", "intentionally invalid", "rejected", "compared", "skipped", "failed")
        lines = ["Rules: " + ", ".join(f"{self.rule_counts[key]} {key}" for key in totals), ""]
        row_format, statuses = "{:16}" + "{:>10}" * 5, ("failed", "skipped", "declined")
        lines.append(row_format.format("Backend", "compared", *statuses, "seconds"))
        for name in BACKENDS:
            counts = [
                self.count_comparisons(name),
                *(self.status_counts[name, x] for x in statuses),
            ]
            lines.append(row_format.format(name, *counts, f"{self.seconds[name]:.1f}"))
        lines += ["", "Outcomes by kind"]
        lines += [f"{n:7}  {', '.join(key)}" for key, n in sorted(self.kind_counts.items())]
        lines += ["", "Generated rules by feature"]
        lines += [f"{n:7}  {feature}" for feature, n in sorted(self.feature_counts.items())]
        return "\n".join(lines)
