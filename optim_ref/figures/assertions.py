"""The message of the assertions with which a page checks its own text."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

CHANGED_SETTINGS_MESSAGE = (
    "This check confirms the page's text for the original settings. It is expected to fail "
    "after you change a setting; everything above it has still run."
)


@contextmanager
def assume_original_settings() -> Iterator[None]:
    """Explain, in any error from the block, that a change of settings is expected to cause it.

    A page puts its assertions in this block, below the figure that they check.
    """
    try:
        yield
    except Exception as error:
        if error.args:
            error.add_note(CHANGED_SETTINGS_MESSAGE)
        else:
            error.args = (CHANGED_SETTINGS_MESSAGE,)
        raise
