"""The algorithms that ship with the package, by name."""

from __future__ import annotations

from typing import Any, cast

from optim_ref import registry
from optim_ref.definition import Algorithm


def papers() -> tuple[str, ...]:
    """Return the names of the published algorithms."""
    return registry.list_published_names()


def names() -> list[str]:
    """Return every name that `get` takes: the published algorithms, then the dialects."""
    return registry.list_names()


def get(name: str | Algorithm, /, **options: Any) -> Algorithm:
    """Return an algorithm with some options set.

    Args:
        name: One of `names()`, in any letter case, or an algorithm.
        **options: The options that differ from the algorithm's current ones.
    """
    return cast("Algorithm", registry.find_algorithm(name)).with_options(**options)
