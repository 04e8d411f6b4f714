"""Bundle the linked figures' scripts, which only the pages that have such a figure load."""

from __future__ import annotations

import json
from functools import cache
from html import escape
from importlib.resources import files

from optim_ref.catalogue import get
from optim_ref.compiler.javascript_codegen import PRELUDE, translate_module
from optim_ref.live.bundle import SCRIPT_DIRECTORY, bundle_script
from optim_ref.live.description import describe_algorithm
from optim_ref.sweeps.scalar_library import get_runtime_sources


@cache
def bundle_linked_script() -> str:
    """Return the script that defines `<optim-linked>`."""
    stylesheet = (SCRIPT_DIRECTORY / "linked.css").read_text("utf-8")
    metrics_source = (files(__package__) / "metrics.py").read_text("utf-8")
    lines = [  # scripts/linked_generated.d.ts declares these names
        f"const LINKED_STYLESHEET = {json.dumps(stylesheet)};",
        "const [METRICS, averageSecondHalf, computeDistanceFloor] = (() => {",
        PRELUDE + translate_module(f"{get_runtime_sources()['where']}\n{metrics_source}"),
        "return [METRICS, average_second_half, compute_distance_floor]; })();",
    ]
    return "\n".join([*lines, bundle_script("linked_main")])


def embed_rules(state_json: str) -> str:
    """Return a linked figure's state with a description of each catalogue rule that it names."""
    state = json.loads(state_json)
    for run in state["runs"]:
        if run["name"] not in state["rules"]:
            state["rules"][run["name"]] = describe_algorithm(get(run["name"]))
    return json.dumps(state)


def render_linked_html(state_json: str, fallback: str) -> str:
    """Return self-contained HTML for a figure. The HTML `fallback` shows if scripts do not run."""
    script = bundle_linked_script().replace("</", "<\\/")
    element = (
        f'<optim-linked data-state="{escape(embed_rules(state_json))}">{fallback}</optim-linked>'
    )
    return f'{element}<script type="module">{script}</script>'
