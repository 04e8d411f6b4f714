"""Bundle the live figures' scripts, and build a figure's initial state."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from optim_ref.catalogue import get, names
from optim_ref.compiler.javascript_codegen import PRELUDE, translate_module
from optim_ref.compiler.specialization import get_numeric_options
from optim_ref.definition import Algorithm
from optim_ref.live.description import describe_algorithm
from optim_ref.plot_style import CONTOUR_BAND_COLOURS, CONTOUR_LINE_COLOUR, PALETTE, colour
from optim_ref.sweeps.problems import DIVERGENCE_THRESHOLD, PROBLEMS, SCHEDULES, Formula, Problem
from optim_ref.sweeps.scalar_library import get_runtime_sources

STATE_FORMAT = 1  # of the state in notebooks' metadata; links have LINK_FORMAT in state.js
MAX_STEPS = 20_000
MAX_RUNS = 8
SCRIPT_DIRECTORY = Path(__file__).with_name("scripts")
# A notebook cannot fetch descriptions from the site, so its figures embed these
EMBEDDED_ALGORITHMS = [
    "sgd",
    "heavy_ball",
    "nesterov",
    "adagrad",
    "rmsprop",
    "adam",
    "adamw",
    "lion",
    "muon",
]
_IMPORT_PATTERN = re.compile(r'(?m)^import [^;]* from "(\.[\w./]+)";\n')


def _serialize_problem(problem: Problem) -> dict[str, Any]:
    if not isinstance(problem.loss, Formula):
        raise ValueError(
            'problem.loss must be a formula in a live figure, as in Problem("x^2 + y^2"), '
            f"got {type(problem.loss).__name__}"
        )
    return {
        "formula": problem.loss.text,
        "start": np.ravel(problem.start).tolist(),
        "window": np.ravel(problem.window).tolist(),
        "minima": np.reshape(problem.minima, (-1, 2)).tolist(),
        "noise": problem.noise,
    }


def build_figure_state(
    problem: Problem, runs: Mapping[str, Algorithm], steps: int, seed: int, schedule: str
) -> dict[str, Any]:
    """Return a live figure's JSON-serializable state. `runs` maps each label to its algorithm.

    The state refers to catalogue algorithms by name, and describes any other under "rules".
    """
    if not 1 <= steps <= MAX_STEPS:
        raise ValueError(f"steps must be from 1 to {MAX_STEPS:,} in a live figure, got {steps}")
    if len(runs) > MAX_RUNS:
        raise ValueError(f"a live figure takes at most {MAX_RUNS} algorithms, got {len(runs)}")
    entries = []
    unused_colours = list(PALETTE.values())
    custom_rules: dict[str, Any] = {}
    for label, algorithm in runs.items():
        name = algorithm.name
        if not _matches_catalogue(algorithm):
            name = f"{name} {len(custom_rules) + 1}"
            custom_rules[name] = describe_algorithm(algorithm)
            del custom_rules[name]["inputs"]  # STATE_FORMAT omits them; each renderer adds them
        options = {
            key: float(option.default) for key, option in get_numeric_options(algorithm).items()
        }
        run_colour = colour(algorithm) if colour(algorithm) in unused_colours else unused_colours[0]
        unused_colours.remove(run_colour)
        entries.append({"name": name, "label": label, "options": options, "colour": run_colour})
    state = {
        "format": STATE_FORMAT,
        "problem": _serialize_problem(problem),
        "steps": steps,
        "seed": seed,
        "schedule": schedule,
        "runs": entries,
    }
    if custom_rules:
        state["rules"] = custom_rules
    return state


def _matches_catalogue(algorithm: Algorithm) -> bool:
    """Return whether `algorithm` equals the catalogue's entry except for numeric option values."""
    if algorithm.name not in names():
        return False
    entry = get(algorithm.name)
    numeric_options = get_numeric_options(entry)
    other_names = [
        name
        for name in entry.options
        if name not in numeric_options and f"{name}_1" not in numeric_options
    ]
    return (
        (entry.definition, entry.identity) == (algorithm.definition, algorithm.identity)
        and numeric_options.keys() == get_numeric_options(algorithm).keys()
        and all(entry.options[name] == algorithm.options[name] for name in other_names)
    )


def _generate_module() -> str:
    """Return the JavaScript for the names that scripts/generated.d.ts declares."""
    constants = {
        "DIVERGENCE_THRESHOLD": DIVERGENCE_THRESHOLD,
        "MAX_STEPS": MAX_STEPS,
        "MAX_RUNS": MAX_RUNS,
        "PRELUDE": PRELUDE + translate_module("\n".join(get_runtime_sources().values())),
        "PALETTE": list(PALETTE.values()),
        "CONTOUR_BAND_COLOURS": CONTOUR_BAND_COLOURS,
        "CONTOUR_LINE_COLOUR": CONTOUR_LINE_COLOUR,
        "CATALOGUE": {name: {"title": get(name).title, "colour": colour(name)} for name in names()},
        "PROBLEMS": {name: _serialize_problem(problem) for name, problem in PROBLEMS.items()},
        "SCHEDULES": SCHEDULES,
        "STYLESHEET": (SCRIPT_DIRECTORY / "style.css").read_text("utf-8"),
    }
    parser = translate_module((files("optim_ref.sweeps") / "formula.py").read_text("utf-8"))
    lines = [f"const {name} = {json.dumps(value)};" for name, value in constants.items()]
    lines += [
        "const [migrateFormula, parseFormula, validateSchedule] = (() => {",
        PRELUDE + parser,
        "return [migrate_formula, parse_formula, validate_schedule]; })();",
    ]
    return "\n".join(lines)


@cache
def bundle_script(entry: str = "main", directory: Path = SCRIPT_DIRECTORY) -> str:
    """Concatenate the module `entry` and its transitive imports, in dependency order.

    The result has one scope, so top-level names must be unique across modules.
    """
    sources: dict[Path, str] = {}

    def add_module(path: Path) -> None:
        if (path := path.resolve()) not in sources:
            source = _generate_module() if path.stem == "generated" else path.read_text("utf-8")
            for dependency in _IMPORT_PATTERN.findall(source):
                add_module(path.parent / dependency)
            sources[path] = _IMPORT_PATTERN.sub("", source)

    add_module(directory / f"{entry}.js")
    return "\n".join(sources.values())


def render_notebook_html(
    state: Mapping[str, Any], algorithms: Iterable[Algorithm], fallback: str
) -> str:
    """Return self-contained HTML for a figure. The HTML `fallback` shows if scripts do not run.

    `algorithms` has the algorithm of each run in `state`.
    """
    rules = {name: describe_algorithm(get(name)) for name in EMBEDDED_ALGORITHMS}
    for run, algorithm in zip(state["runs"], algorithms, strict=True):
        if (name := run["name"]) not in rules:
            rules[name] = describe_algorithm(get(name) if name in names() else algorithm)
    script = bundle_script().replace("</", "<\\/")
    state_json = escape(json.dumps({**state, "rules": rules}))
    element = f'<optim-figure data-state="{state_json}">{fallback}</optim-figure>'
    return f'{element}<script type="module">{script}</script>'
