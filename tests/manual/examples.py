"""Extract the Python blocks and the shell commands of a Markdown page."""

import re
import textwrap
from typing import NamedTuple

SHELL_LANGUAGES = ("sh", "console")
DATA_LANGUAGES = ("bibtex", "json", "text")
# A directive such as ```{note} is no code block, but may contain one
_FENCE_PATTERN = re.compile(r"(?ms)^ *```(\w+)\n(.*?)^ *```$")


class Example(NamedTuple):
    """A Python block, or one shell command with the output that the page shows for it."""

    is_python: bool
    source: str
    expected_output: str = ""


def extract_examples(markdown):
    """Yield the examples in order, and raise ValueError for a block of an unknown language."""
    for language, body in _FENCE_PATTERN.findall(markdown):
        body = textwrap.dedent(body)
        if language == "python":
            yield Example(True, body)
        elif language in SHELL_LANGUAGES:
            yield from _extract_commands(body.replace("\\\n", ""), language == "console")
        elif language not in DATA_LANGUAGES:
            known_languages = ("python", *SHELL_LANGUAGES, *DATA_LANGUAGES)
            raise ValueError(f"a block's language must be in {known_languages}, got {language!r}")


def _extract_commands(body, has_prompts):
    entries = re.split(r"(?m)^\$ ", body) if has_prompts else body.splitlines()
    for entry in entries:
        line, _, output = entry.partition("\n")
        *commands, last_command = re.sub(r"(^|\s)#.*", "", line).strip().split(" && ")
        yield from (Example(False, command) for command in commands)
        if last_command:
            yield Example(False, last_command, output)


def extract_inline_commands(markdown):
    """Return the code spans that start with `make`, `python -m` or `optim-ref`."""
    return re.findall(r"`((?:make|python -m|optim-ref) [^`\n]+)`", markdown)
