"""The output and exit code of the subcommands, on valid input."""

import json
import subprocess
import sys

import pytest
import torch

from optim_ref import check, convert, get
from optim_ref.cli import main
from tests.support.samples import KERAS_CONFIG_JSON
from tests.support.tools import ROOT


@pytest.mark.parametrize("argv", [["list"], ["cite", "torch.Adam"]], ids=["list", "cite"])
def test_command_imports_neither_torch_nor_numpy(argv):
    script = (
        "import sys; from optim_ref.cli import main; "
        f"assert main({argv!r}) == 0; assert not {{'torch', 'numpy'}} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)


def test_cite_accepts_several_names_and_can_omit_comments(capsys):
    assert main(["cite", "adamw", "adadelta", "--format", "latex", "--no-comments"]) == 0
    output = capsys.readouterr().out
    assert output.count(r"\begin{algorithm}") == 2
    assert r"\Comment" not in output
    assert r"\Comment" in get("adadelta").pseudocode()


def test_diff_applies_options_to_one_side(capsys):
    assert main(["diff", "torch.Adam", "keras.Adam", "--set-b", "epsilon=1e-8"]) == 0
    assert "The values are the same" in capsys.readouterr().out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_convert_reads_a_keras_config_in_any_json_encoding(tmp_path, capsys, encoding):
    path = tmp_path / "config.json"
    path.write_text(KERAS_CONFIG_JSON, encoding, newline="\r\n")
    assert main(["convert", str(path), "--to", "torch"]) == 0
    assert capsys.readouterr().out == f"{convert(get('keras.Adam', beta_1=0.8), 'torch')}\n"


def test_check_exits_with_0_on_a_match():
    assert main(["check", "torch.optim:Adam", "adam"]) == 0


def test_check_exits_with_1_and_prints_the_cause_of_a_mismatch(tmp_path, capsys):
    path = tmp_path / "user_code.py"
    path.write_text("import torch\nmake = torch.optim.Adamax\n")
    options = ["--set", "learning_rate=2e-3", "--set", "epsilon=1e-8"]
    assert main(["check", f"{path}:make", "keras.Adamax", *options]) == 1
    assert "eps_beside_maximum" in capsys.readouterr().out


def test_check_reads_a_trajectory_recorded_on_the_output_of_streams(tmp_path, capsys):
    assert main(["streams"]) == 0
    cases = json.loads(capsys.readouterr().out)
    path = tmp_path / "run.json"
    path.write_text(json.dumps(cases))
    assert main(["check", str(path), "sgd"]) == 2
    assert "missing key 'params'" in capsys.readouterr().err

    for case in cases:
        params = torch.tensor(case["params"], dtype=torch.float64)
        for step in case["steps"]:
            params -= 0.01 * step["rate_factor"] * torch.tensor(step["grad"], dtype=torch.float64)
            step["params"] = params.tolist()
    path.write_text(json.dumps(cases), "utf-8-sig")
    assert main(["check", str(path), "sgd"]) == 0

    cases[0]["steps"][6]["params"][0][0] = float("nan")
    assert check(cases, "sgd").step == 7


@pytest.mark.slow
def test_identify_prints_the_fitted_options(capsys):
    assert main(["identify", "torch.optim:NAdam"]) == 0
    assert "torch.NAdam(lr=0.002, betas=(0.9, 0.999)" in capsys.readouterr().out
