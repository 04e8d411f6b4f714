"""Check an example that the tests cannot run."""

import argparse
import ast
import builtins
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.support.tools import ROOT


class ArgumentsParsed(BaseException):
    """Ends a program once argparse has accepted its arguments."""


def check_make_targets(command):
    """Assert that the Makefile has each target and variable that `command` names."""
    makefile = (ROOT / "Makefile").read_text()
    for word in shlex.split(command)[1:]:
        name, is_variable, _ = word.partition("=")
        assert re.search(rf"(?m)^{name}{r' \?=' if is_variable else ':'}", makefile), command


def check_module_arguments(command):
    """Run `python -m MODULE`, or torchrun, until it has parsed its arguments."""
    command = re.sub("^torchrun", "python -m torch.distributed.run", command)
    _, _, *argv = shlex.split(command)
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(*arguments):
        raise ArgumentsParsed(parse_args(*arguments))

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        mock.patch.object(sys, "argv", argv),
        pytest.raises(ArgumentsParsed),
    ):
        runpy.run_module(argv[0], run_name="__main__")


def check_options(command):
    """Run `command --help`, which fails on an unknown subcommand or option."""
    subprocess.run([*shlex.split(command), "--help"], stdout=subprocess.DEVNULL, check=True)


def check_activation_script(command):
    assert Path(command.replace(". .venv", sys.prefix)).is_file()


def check_names(source, namespace):
    """Assert that `source` reads only names that it, `namespace` or Python defines."""
    nodes = list(ast.walk(ast.parse(source)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    defined_names = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    defined_names |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    defined_names |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    assert not {node.id for node in names} - {*defined_names, *namespace, *vars(builtins)}
