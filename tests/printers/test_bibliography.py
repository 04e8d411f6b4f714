"""The BibTeX entry and the citation of each algorithm."""

import re

import pytest

import optim_ref
from optim_ref.catalogue import papers
from optim_ref.printers.bibliography import format_citation, get_bibtex

VENUE_FIELDS = {"article": "journal", "inproceedings": "booktitle", "misc": "howpublished"}


def parse_entry(bibtex):
    """Return the type, key and fields of `bibtex`, which must be exactly one complete entry."""
    match = re.fullmatch(r"@(\w+)\{(\w+),\n((?:  \w+ = \{.+\},\n)+)\}\n", bibtex)
    assert match, bibtex
    entry_type, key, body = match.groups()
    fields = dict(re.findall(r"  (\w+) = \{(.+)\},\n", body))
    assert all(value.count("{") == value.count("}") for value in fields.values()), bibtex
    return entry_type, key, fields


def test_conference_paper_has_expected_fields():
    assert parse_entry(optim_ref.get("storm").bibtex()) == (
        "inproceedings",
        "cutkosky2019momentum",
        {
            "author": "Cutkosky, Ashok and Orabona, Francesco",
            "title": "Momentum-Based Variance Reduction in Non-Convex {SGD}",
            "booktitle": "Advances in Neural Information Processing Systems",
            "year": "2019",
            "eprint": "1905.10018",
            "archiveprefix": "arXiv",
        },
    )


def test_journal_article_has_expected_fields():
    assert parse_entry(optim_ref.get("heavy_ball").bibtex()) == (
        "article",
        "polyak1964some",
        {
            "author": "Polyak, Boris T.",
            "title": "Some methods of speeding up the convergence of iteration methods",
            "journal": "USSR Computational Mathematics and Mathematical Physics",
            "year": "1964",
            "volume": "4",
            "number": "5",
            "pages": "1--17",
            "doi": "10.1016/0041-5553(64)90137-5",
        },
    )


@pytest.mark.parametrize("name", papers())
def test_entry_is_complete(name):
    algorithm = optim_ref.get(name)
    entry_type, key, fields = parse_entry(algorithm.bibtex())
    assert key == algorithm.definition.cite
    assert {"author", "title", "year"} <= fields.keys()
    assert re.fullmatch(r"\d{4}", fields["year"])
    assert VENUE_FIELDS[entry_type] in fields or (entry_type == "misc" and "eprint" in fields)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("polyak1964some", "Polyak, 1964"),
        ("kingma2015adam", "Kingma and Ba, 2015"),
        ("jordan2024muon", "Jordan et al., 2024"),
        ("unknown2030", "unknown2030"),
    ],
)
def test_citation_names_authors_and_year(key, expected):
    assert format_citation(key) == expected


def test_unknown_key_has_no_bibtex():
    with pytest.raises(ValueError, match=r"references\.bib, got 'unknown2030'"):
        get_bibtex("unknown2030")
