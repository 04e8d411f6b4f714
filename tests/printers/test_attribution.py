"""A listing's caption, BibTeX and source note follow its options."""

import json
import re

import pytest
from bs4 import BeautifulSoup

import optim_ref
from optim_ref.dialects.variations.common import decoupled_decay
from optim_ref.language import Rate, after, cites, steps
from optim_ref.printers.attribution import format_caption
from optim_ref.printers.bibliography import format_citation
from optim_ref.printers.formats import FORMATS

ENTRY = """@Article{ m:2027,
  Title = "A, B and {C}", year = 2027,

  author = {J{\\"u}rgen M\\"{u}ller and Charles van Loan}}"""


def list_keys(algorithm):
    return re.findall(r"(?m)^@\w+\{\s*([^,]+),", algorithm.bibtex())


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("torch.SGD", {}, ["robbins1951stochastic"]),
        ("torch.SGD", {"momentum": 0.9}, ["polyak1964some"]),
        ("torch.SGD", {"momentum": 0.9, "nesterov": True}, ["nesterov1983method"]),
        ("paddle.Momentum", {"use_nesterov": True}, ["nesterov1983method"]),
        ("keras.Adam", {"amsgrad": True}, ["reddi2018convergence"]),
        ("optax.adam", {"nesterov": True}, ["dozat2016incorporating"]),
        ("torch.Adam", {"weight_decay": 0.1}, ["kingma2015adam"]),
        ("keras.Adam", {"weight_decay": 0.1}, ["loshchilov2019decoupled"]),
        ("torch.AdamW", {"amsgrad": True}, ["loshchilov2019decoupled", "reddi2018convergence"]),
        ("torch.RMSprop", {"momentum": 0.9}, ["tieleman2012lecture", "polyak1964some"]),
        ("optax.muon", {}, ["jordan2024muon"]),
        (
            "lookahead",
            {"inner": "torch.Adam", "amsgrad": True},
            ["zhang2019lookahead", "reddi2018convergence"],
        ),
    ],
)
def test_bibtex_and_caption_follow_the_options(name, options, expected):
    algorithm = optim_ref.get(name, **options)
    assert list_keys(algorithm) == expected
    assert format_caption(algorithm).endswith(f"{'; '.join(map(format_citation, expected))})")


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("adam", {"lr": 0.1}, "Adam (Kingma and Ba, 2015)"),
        ("torch.Adam", {"lr": 0.1, "foreach": True}, "torch.Adam (Kingma and Ba, 2015)"),
        ("keras.Adam", {}, "keras.Adam (adapted from Kingma and Ba, 2015)"),
        ("amsgrad", {}, "AMSGrad (adapted from Reddi et al., 2018)"),
        (
            "torch.SGD",
            {"nesterov": True, "momentum": 0.9},
            "torch.SGD with momentum=0.9, nesterov=True (adapted from Nesterov, 1983)",
        ),
    ],
)
def test_caption_names_departures_and_the_options_that_select_lines(name, options, expected):
    assert format_caption(optim_ref.get(name, **options)) == expected


@pytest.mark.parametrize("format_name", FORMATS)
def test_every_format_carries_the_provenance(format_name):
    text = re.sub(r"\n(% |// )?", " ", optim_ref.get("adamax").pseudocode(format_name))
    assert f"Source: {optim_ref.get('adamax').definition.provenance}" in text


def test_listings_define_what_they_use():
    assert "‖X‖_F" in optim_ref.get("muon").pseudocode("text")
    assert "θ_{t-1} − γ_t d_{t-1} u_t" in optim_ref.get("prodigy").pseudocode("text")
    soap = " ".join(optim_ref.get("soap").pseudocode("text").split())
    assert all(text in soap for text in ("T (number of steps)", "eigvec (eigenvectors", "QR (orth"))
    assert not re.search(r"else \d+:", soap)


def define_rule(cite, title="Mine"):
    @optim_ref.algorithm(title, cite=cite)
    def mine(theta, grad, *, lr: Rate = 0.1):
        for t in steps():  # noqa: B007
            g = grad(theta)
            theta = theta - lr * g
            yield theta

    return mine


@pytest.mark.parametrize("entry", [ENTRY, f"\n  {ENTRY}\n".replace("\n", "\r\n")])
def test_author_cites_their_own_entry(entry):
    rule = define_rule(entry)
    assert format_caption(rule) == "Mine (Müller and van Loan, 2027)"
    assert rule.bibtex() == entry.strip() + "\n" and "m:2027" in rule._repr_html_()


@pytest.mark.parametrize("inner", ["sgd", "adam"])
def test_export_cites_the_same_papers_as_bibtex(inner):
    algorithm = optim_ref.get("lookahead", inner=inner)
    source = algorithm.export_source("torch")
    assert re.findall(r"(?m)^@\w+\{([^,]+),", source) == list_keys(algorithm)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("adam", {}),
        ("fista", {"l1": 0.1}),
        ("torch.Adam", {"betas": (0.8, 0.9), "amsgrad": True}),
        ("lookahead", {"inner": optim_ref.get("adam", beta1=0.5)}),
    ],
)
def test_listing_carries_the_call_that_returns_its_algorithm(name, options):
    algorithm = optim_ref.get(name, **options)
    listing = BeautifulSoup(algorithm._repr_html_(), "html.parser").div
    call = json.loads(listing["data-call"])
    assert repr(optim_ref.get(call["name"], **call["options"])) == repr(algorithm)
    assert repr(eval(listing.select(".rule code")[-1].get_text())) == repr(algorithm)


def test_listing_outside_the_catalogue_carries_no_call():
    varied = optim_ref.get("sgd").vary("mine", decoupled_decay)
    for algorithm in (define_rule(""), varied, optim_ref.get("lookahead", inner=varied)):
        assert not re.search(r"data-call|optim_ref\.get", algorithm._repr_html_())


def test_variation_cites_its_own_paper():
    @cites(ENTRY)
    @after("g")
    def doubled(g):
        return 2 * g

    varied = optim_ref.get("sgd").vary("mine", doubled, decoupled_decay)
    assert list_keys(varied) == ["robbins1951stochastic", "m:2027", "loshchilov2019decoupled"]


@pytest.mark.parametrize(
    ("authors", "expected"),
    [
        ("Ada Byron", "Byron"),
        ("de la Cruz, Ana and {Barnes and Noble}", "de la Cruz and Barnes and Noble"),
        ("Byron, A. and others", "Byron et al."),
        (r"S.~{\L}ojasiewicz and\n Erd\H{o}s, P.".replace(r"\n", "\n"), "Łojasiewicz and Erdős"),
    ],
)
def test_surnames_are_read_in_each_bibtex_form(authors, expected):
    assert (
        format_citation(f"@misc{{key, author = {{{authors}}}, date = {{2026-03}}}}")
        == f"{expected}, 2026"
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("@misc", "must have the form"),
        ("@misc{k, author = {A}", "unbalanced"),
        ("@misc{k, year = 1}", "needs an author"),
    ],
)
def test_malformed_entry_is_rejected(entry, message):
    with pytest.raises(ValueError, match=message):
        define_rule(entry)


def test_header_names_characters_that_pdflatex_lacks():
    assert (
        "Needs LuaLaTeX or XeLaTeX, and a font that has: 梯度\n"
        in define_rule("", "梯度 ∇").pseudocode()
    )
