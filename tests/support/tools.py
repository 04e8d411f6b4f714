"""The repository's root, and helpers that find and run external programs."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HANG_TIMEOUT = 3600  # seconds; only ends a hung process


def skip_or_fail(reason):
    """Skip on a user's machine, and fail in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find_program(*names):
    """Return the path of the first of `names` on PATH, or else call `skip_or_fail`."""
    return next(filter(None, map(shutil.which, names)), None) or skip_or_fail(f"needs {names[0]}")


def call_in_node(entry, function, argument):
    """Call the JavaScript `function` with the module `entry` in scope, passing values as JSON."""
    from optim_ref.live.bundle import bundle_script

    call = f"console.log(JSON.stringify(({function})({json.dumps(argument)})));"
    command = [find_program("node"), "--input-type=module"]
    process = subprocess.run(
        command, input=bundle_script(entry) + call, capture_output=True, encoding="utf-8"
    )
    assert not process.returncode, process.stderr[-2000:]
    return json.loads(process.stdout)
