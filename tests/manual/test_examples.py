"""Every example in the README, the manual and the book's Markdown pages runs.

A page's examples run in order, in one namespace and one temporary directory. Those in
`CHECKED_COMMANDS` and `CHECKED_BLOCKS` cannot run in a test, and are checked as far as possible.
"""

import importlib.util
import json
import os
import re
import runpy
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import torch

import optim_ref
from optim_ref.cli.parser import build_parser
from optim_ref.torch_utils.rng import seed_generators
from tests.manual import static_checks
from tests.manual.examples import Example, extract_examples, extract_inline_commands
from tests.manual.runner import run_command, run_python
from tests.support.samples import KERAS_CONFIG_JSON
from tests.support.tools import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*found in sys.modules")  # from runpy

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for pattern in ("README.md", "docs/*.md", "book/*.md")
    for path in sorted(ROOT.glob(pattern))
}
# The reader of this page has added Yogi to the catalogue
PAGES["docs/adding.md"] = PAGES["docs/adding.md"].replace("--algorithms yogi", "--algorithms adam")
# The start of a command, and its check
CHECKED_COMMANDS = {
    # These install packages
    "make": static_checks.check_make_targets,
    "pip install": static_checks.check_options,
    "npm ci": static_checks.check_options,
    "python3 -m venv": static_checks.check_module_arguments,
    ". .venv/bin/activate": static_checks.check_activation_script,
    # `make test` itself runs these
    "jupyter-book build": static_checks.check_options,
    "pytest": static_checks.check_options,
    # This serves until it is interrupted
    "python -m http.server": static_checks.check_module_arguments,
    # These train for minutes or hours
    "python -m optim_ref.experiments.study": static_checks.check_module_arguments,
    "python -m optim_ref.experiments.tournament": static_checks.check_module_arguments,
    # This starts a process for each of eight GPUs
    "torchrun": static_checks.check_module_arguments,
}
# Text in a Python block, and the module whose names it may use beside the page's
CHECKED_BLOCKS = {
    # This needs a GPU
    "torch.cuda.CUDAGraph": "builtins",
    # These are additions to that module, for an algorithm that the catalogue lacks
    "REFERENCE_IMPLEMENTATIONS = {": "tests.reference_implementations.comparisons",
    "def second_moment_starts_above_zero": "tests.reference_implementations.bridges",
}


def record_run(name):
    """Return 20 steps of the algorithm `name`, in the format that `optim-ref check` reads."""
    param = torch.ones(4, dtype=torch.float64)
    optimizer = optim_ref.get(name).optimizer([param])
    recording = {"params": param.tolist(), "steps": []}
    for _ in range(20):
        param.grad = torch.randn_like(param)
        optimizer.step()
        recording["steps"].append({"grad": param.grad.tolist(), "params": param.tolist()})
    return recording


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """The reader's variables. The working directory has the reader's files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copy(Path(__file__).with_name("my_module.py"), tmp_path)
    Path("config.json").write_text(KERAS_CONFIG_JSON)
    with zipfile.ZipFile("model.keras", "w") as archive:
        optimizer = {"class_name": "Adam", "config": json.loads(KERAS_CONFIG_JSON)}
        archive.writestr("config.json", json.dumps({"compile_config": {"optimizer": optimizer}}))
    with seed_generators(0):
        Path("run.json").write_text(json.dumps(record_run("keras.Adam")))
        variables = runpy.run_path("my_module.py")
        yield {"__name__": "__main__"} | {name: variables[name] for name in variables["__all__"]}
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def run_page(markdown, namespace):
    for index, (is_python, source, expected_output) in enumerate(extract_examples(markdown)):
        if is_python:
            if module := next((x for key, x in CHECKED_BLOCKS.items() if key in source), None):
                static_checks.check_names(source, namespace | vars(importlib.import_module(module)))
            else:
                run_python(source, namespace, Path(f"example_{index}.py").absolute())
        elif start := next((x for x in CHECKED_COMMANDS if f"{source} ".startswith(f"{x} ")), None):
            CHECKED_COMMANDS[start](source)
        else:
            output = run_command(source)
            assert not expected_output or output == expected_output


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(?!text)[a-z]", PAGES[page])]
)
def test_examples_run(page, namespace):
    run_page(PAGES[page], namespace)


@pytest.mark.parametrize(
    ("language", "source", "error_type"),
    [
        ("python", "optim_ref.get('adam')", NameError),
        ("python", "1 / 3  # 0.334", AssertionError),
        ("python", "torch.cuda.CUDAGraph()", AssertionError),
        ("py", "1", ValueError),
        ("sh", "optim-ref convert sophia --to keras", AssertionError),
        ("sh", "make tests", AssertionError),
        ("sh", "python -m http.server --binding 127.0.0.1", SystemExit),
        ("console", "$ echo 1\n2", AssertionError),
    ],
)
def test_incorrect_example_fails(language, source, error_type, namespace):
    with pytest.raises(error_type):
        run_page(f"```{language}\n{source}\n```", namespace)


def test_blocks_are_extracted_from_lists_and_directives():
    markdown = "1. A\n\n   ```sh\n   a && b  # c\n   ```\n\n````{note}\n```python\nd\n```\n````\n"
    expected = [Example(False, "a"), Example(False, "b"), Example(True, "d\n")]
    assert list(extract_examples(markdown)) == expected


def test_every_exemption_is_used():
    sources = [example.source for text in PAGES.values() for example in extract_examples(text)]
    for key in CHECKED_COMMANDS | CHECKED_BLOCKS:
        assert any(key in source for source in sources), key


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_prose_exist(page):
    for command in extract_inline_commands(PAGES[page]):
        program, *arguments = command.split()
        if program == "make":
            static_checks.check_make_targets(command)
        elif program == "python":
            assert importlib.util.find_spec(arguments[1]), command
        else:
            assert re.search(rf"(?m)(^    |\[){arguments[0]}\b", build_parser().format_help())
