"""Convert the state variables that an earlier release stored to those of today's rules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from optim_ref.compiler.resolution import resolve_variant
from optim_ref.language.spec import AlgorithmSpec


def migrate_state(
    algorithm: AlgorithmSpec, options: Mapping[str, Any], state: dict[str, Any]
) -> dict[str, Any]:
    """Return one parameter's state with today's variables. Current state is returned as it is.

    FTRL stored `z`. It now stores `w`, which is `lr * z`, and the largest learning rate so far.

    Args:
        algorithm: The algorithm that stored `state`.
        options: The unpacked options of the parameter's group.
        state: The parameter's entry in the optimizer's state, which is not modified.
    """
    if "z" not in state or "w" in state:
        return state
    rule, values = resolve_variant(algorithm.build_variant(options), matrix=True)
    if "z" in rule.state or not {"w", "lr_max"} <= set(rule.state):
        return state
    migrated = {**state, "w": values["lr"] * state["z"], "lr_max": values["lr"]}
    del migrated["z"]
    return migrated
