"""Names, options, listings and the command line."""

import math
import re
from functools import cache

import numpy as np
import pytest

import optim_ref
from optim_ref.catalogue import papers
from optim_ref.cli import main
from optim_ref.printers.formats import FORMATS
from optim_ref.printers.symbols import parse_symbol
from tests.support.problem import Problem
from tests.support.settings import (
    generate_configurations,
    get_large_configuration,
    get_option_choices,
    try_configuration,
)

EXPECTED_NAMES = """sgd heavy_ball nesterov asgd rprop lbfgs adagrad rmsprop adadelta ftrl adam
adamax nadam amsgrad adamw radam adafactor adabelief adopt ademamix signsgd lion lars lamb shampoo
soap muon sophia svrg storm lookahead sam prodigy schedule_free adan mars cautious polar_express
normuon scion distributed_shampoo psgd galore dog fista"""


def test_catalogue_entries_are_complete():
    assert set(EXPECTED_NAMES.split()) <= set(papers())
    for name in papers():
        definition = optim_ref.get(name).definition
        assert (
            definition.name == name
            and definition.purpose
            and definition.family
            and definition.provenance
        )
        assert set(definition.parents) <= set(papers())
        assert optim_ref.get(name).bibtex().startswith("@")


def test_name_lookup_is_case_insensitive():
    assert optim_ref.get("KERAS.adam").name == "keras.Adam"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("adamm", {}, "Did you mean adam"),
        ("torch.Adm", {}, "Did you mean torch.Adam"),
        ("adam", {"epsilon": 1e-7}, "no option 'epsilon'. Did you mean eps"),
        ("adam", {"betas": (0.9, 0.99)}, "Did you mean beta1 or beta2"),
        ("keras.Adam", {"lr": 0.1}, "Did you mean learning_rate"),
        ("adam", {"beta1": 1}, r"beta1 must be a number in \[0, 1\), got 1"),
        ("adam", {"lr": -1.0}, r"lr must be a number in \[0, inf\)"),
        ("adam", {"lr": math.nan}, "lr must be"),
        ("adam", {"lr": math.inf}, "lr must be"),
        ("adam", {"lr": "0.1"}, "lr must be"),
        ("adam", {"lr": True}, "lr must be"),
        ("svrg", {"period": 2.5}, "period must be an integer"),
        ("torch.Adam", {"betas": (0.9,)}, "betas must be a tuple"),
        ("torch.Adam", {"amsgrad": "no"}, "amsgrad must be True or False"),
        ("sam", {"inner": "adm"}, "Did you mean adam"),
    ],
)
def test_invalid_name_or_option_raises(name, options, message):
    with pytest.raises(ValueError, match=message):
        optim_ref.get(name, **options)


def test_numpy_scalar_option_is_converted_to_float():
    assert type(optim_ref.get("adam", lr=np.float32(0.5)).options["lr"]) is float


# The first four select PyTorch's implementation; the last two have no effect in their frameworks
NO_EFFECT_OPTIONS = {
    "foreach",
    "fused",
    "capturable",
    "differentiable",
    "relative_step",
    "lr_policy",
}


@pytest.mark.parametrize("name", optim_ref.names())
def test_every_option_changes_some_result(name):
    option_choices = get_option_choices(name)
    bases = [get_large_configuration(name), *generate_configurations(name)]

    @cache
    def compute_result(algorithm, scale):
        shapes = [(4, 3), (5,)][: len(algorithm.variant.matrix_cases)]
        return np.concatenate([p.numpy().ravel() for p in Problem(scale).run(algorithm, shapes)])

    def changes_result(option, base):
        variants = (try_configuration(base, {option: value}) for value in option_choices[option])
        return any(
            not np.array_equal(*(compute_result(x, scale) for x in (variant, base)), equal_nan=True)
            for variant in variants
            if variant and variant.options != base.options
            for scale in (1, 1e-3)
        )

    for option in option_choices.keys() - NO_EFFECT_OPTIONS:
        assert any(changes_result(option, base) for base in bases), option


def test_option_at_neutral_value_is_omitted_from_listing():
    assert "γ" not in optim_ref.get("adadelta").pseudocode("text")
    assert "γ u_t" in optim_ref.get("adadelta", lr=0.5).pseudocode("text")
    assert "max(β_2 b_{t-1}, |g_t|) " in optim_ref.get("adamax", eps=0).pseudocode("text")
    assert "λ" not in optim_ref.get("torch.Adam").pseudocode("text")
    assert "g_t ← g_t + λ θ_{t-1}" in optim_ref.get("torch.Adam", weight_decay=1).pseudocode("text")


def test_each_symbol_maps_to_one_variable_across_algorithms():
    variable_by_symbol = {}
    for name in papers():
        rule = optim_ref.get(name).variant.rule
        for variable in rule.variables - {"inner"}:
            variable = variable.removesuffix("_old")
            assert variable_by_symbol.setdefault(parse_symbol(variable), variable) == variable


def test_wrapper_prefixes_conflicting_inner_options():
    sam = optim_ref.get("sam", inner=optim_ref.get("adadelta", rho=0.8), rho=0.1)
    assert (sam.options["rho"], sam.options["inner_rho"]) == (0.1, 0.8)
    assert "ρ_{in} = 0.8" in sam.pseudocode("text")
    nested = optim_ref.get("lookahead", inner=optim_ref.get("lookahead", inner=sam, period=2))
    assert nested.identity == "lookahead(lookahead(sam(adadelta)))"
    assert nested.options["inner_period"] == 2


def test_unknown_format_suggests_closest_name():
    with pytest.raises(ValueError, match="Did you mean typst"):
        optim_ref.get("adam").pseudocode("typist")


def test_list_command(capsys):
    assert main(["list"]) == 0
    assert re.findall(r"(?m)^\S+", capsys.readouterr().out) == optim_ref.names()


@pytest.mark.parametrize("format_name", FORMATS)
def test_cite_command(capsys, format_name):
    options = ["--set", "betas=(0.5,0.6)", "--set", "amsgrad=true", "--set", "eps=1E-7"]
    assert main(["cite", "torch.adam", "--format", format_name, *options]) == 0
    expected = optim_ref.get("torch.Adam", betas=(0.5, 0.6), amsgrad=True, eps=1e-7)
    assert capsys.readouterr().out == expected.pseudocode(format_name)


def test_invalid_command_line_option_prints_error(capsys):
    assert main(["cite", "adam", "--set", "lr=fast"]) == 2
    assert capsys.readouterr().err.startswith("optim-ref: lr must be")
