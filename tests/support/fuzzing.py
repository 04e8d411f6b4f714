"""Hypothesis settings and mutations for tests that feed the package invalid input."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

_JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.sampled_from([0, -1, 10**400, 1e-7, float("nan"), "", "adam"]),
    lambda children: (
        st.lists(children, max_size=2)
        | st.dictionaries(st.sampled_from(["config", "steps", "a"]), children)
    ),
    max_leaves=3,
)


def configure_fuzzing(example_count):
    """Return deterministic settings that allow function-scoped fixtures such as `tmp_path`."""
    return settings(
        max_examples=example_count,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def corrupt_value(value, data):
    """Return a copy of a nested dict or list with one entry, at any depth, deleted or replaced."""
    has_entries = isinstance(value, dict | list) and len(value) > 0
    if not has_entries or data.draw(st.integers(0, 5)) == 0:
        return data.draw(_JSON_VALUES)
    corrupted = value.copy()
    key = data.draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    if data.draw(st.integers(0, 4)) == 0:
        del corrupted[key]
    else:
        corrupted[key] = corrupt_value(value[key], data)
    return corrupted
