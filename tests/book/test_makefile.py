"""With an unsupported Python or Node, make prints one line and installs nothing."""

import os
import shutil
import subprocess

import pytest

from tests.support.tools import ROOT, find_program


@pytest.fixture
def checkout(tmp_path):
    """The files that the Makefile reads, and a python3 and a node that only print a version."""
    for name in ("Makefile", ".python-version", "pyproject.toml", "package.json"):
        shutil.copy(ROOT / name, tmp_path)
    for name in (
        "requirements.txt",
        "package-lock.json",
        "tests/reference_implementations/requirements.txt",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    write_executable(tmp_path / "bin/python3", "Python 3.15.0")
    write_executable(tmp_path / "bin/node", "v26.0.0")
    return tmp_path


def write_executable(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho {version}\n")
    path.chmod(0o755)


def run_make(checkout, *arguments):
    environment = {"PATH": f"{checkout / 'bin'}{os.pathsep}{os.defpath}"}
    command = [find_program("make"), *arguments]
    return subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)


def get_error_line(checkout, *arguments):
    result = run_make(checkout, *arguments)
    assert result.returncode and not result.stdout
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize("target", ["serve", "lint", "test"])
@pytest.mark.parametrize(
    ("executable", "version", "expected"),
    [
        ("python3", "Python 3.14.8", "Python 3.15 or later is required, but python3 is 3.14.8"),
        ("python3", "Python 3.9.6", "Python 3.15 or later is required, but python3 is 3.9.6"),
        ("node", "v24.11.0", "Node 26 or later is required, but node is 24.11.0"),
        ("node", "v8.17.0", "Node 26 or later is required, but node is 8.17.0"),
    ],
)
def test_old_version_is_reported(checkout, target, executable, version, expected):
    write_executable(checkout / "bin" / executable, version)
    assert expected in get_error_line(checkout, target)


def test_missing_interpreter_is_reported(checkout):
    assert "no-such-python is missing" in get_error_line(checkout, "PYTHON=no-such-python")


@pytest.mark.parametrize(("target", "venv"), [("serve", ".venv"), ("record", ".venv-record")])
def test_venv_from_an_old_python_is_reported(checkout, target, venv):
    write_executable(checkout / venv / "bin/python", "Python 3.11.2")
    (checkout / venv / "ready").touch()
    assert f"{venv}/bin/python is 3.11.2: delete {venv} " in get_error_line(checkout, target)


def test_venv_whose_interpreter_was_uninstalled_is_reported(checkout):
    (checkout / ".venv/bin").mkdir(parents=True)
    (checkout / ".venv/bin/python").symlink_to(checkout / "uninstalled")
    assert ".venv/bin/python is missing: delete .venv " in get_error_line(checkout)


@pytest.mark.parametrize("version", ["3.15.0", "3.15.0rc1", "3.16.1", "4.0.0"])
def test_supported_venv_is_used_regardless_of_python3_version(checkout, version):
    write_executable(checkout / "bin/python3", "Python 3.9.6")
    write_executable(checkout / ".venv/bin/python", f"Python {version}")
    (checkout / ".venv/ready").touch()
    result = run_make(checkout, "check-node", "refresh")
    assert (result.returncode, result.stderr) == (0, "")
    assert "book.refresh" in result.stdout and "pip" not in result.stdout
