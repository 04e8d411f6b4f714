"""Every listing compiles in a minimal document, and fits on its page."""

import io
import re
import subprocess

import numpy as np
import pypdf
import pytest
import typst
from PIL import Image

import optim_ref
from optim_ref.catalogue import papers
from optim_ref.language import Rate, steps
from optim_ref.printers import tex_escapes
from optim_ref.printers.formats import FORMATS
from tests.support.custom_rule import custom_adam
from tests.support.settings import get_large_configuration
from tests.support.tools import ROOT, find_program

pytestmark = pytest.mark.slow


LATEX_FORMATS = [name for name, x in FORMATS.items() if x.is_latex]


def render_all_listings(format_name):
    """Return the distinct listings of the default and large configurations, and of wrappers."""
    algorithms = [
        configure(name)
        for name in optim_ref.names()
        for configure in (optim_ref.get, get_large_configuration)
    ]
    algorithms += [
        custom_adam,
        optim_ref.get("lookahead", inner="muon"),
        optim_ref.get("sam", inner="adam"),
    ]
    listings = {algorithm.label: algorithm.pseudocode(format_name) for algorithm in algorithms}
    return list(listings.values())


def compile_latex(output_directory, preamble, body, run_bibtex=False, document_class="{article}"):
    """Compile paper.tex in `output_directory`, and return the last pdflatex run's output."""
    (output_directory / "paper.tex").write_text(
        f"\\documentclass{document_class}{preamble}\n\\begin{{document}}\n{body}\n\\end{{document}}\n",
        encoding="utf-8",
    )
    pdflatex = [find_program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "paper"]
    commands = [pdflatex, [find_program("bibtex"), "paper"], pdflatex] if run_bibtex else [pdflatex]
    for command in commands:
        process = subprocess.run(
            command, cwd=output_directory, capture_output=True, text=True, errors="replace"
        )
        assert process.returncode == 0 and "Warning--" not in process.stdout, process.stdout[-2000:]
    return process.stdout


def compile_bibliography(output_directory, bibtex):
    """Return the citation keys that BibTeX typesets from the database `bibtex`."""
    (output_directory / "all.bib").write_text(bibtex, encoding="utf-8")
    body = r"\nocite{*}\bibliographystyle{plain}\bibliography{all}"
    compile_latex(output_directory, "", body, run_bibtex=True)
    return re.findall(r"\\bibitem\{(\w+)\}", (output_directory / "paper.bbl").read_text())


def get_preamble(listing):
    return listing.splitlines()[0].removeprefix("% In the preamble: ")


def find_layout_warnings(log):
    return re.findall(r"Overfull.*|Float too large.*|Missing character.*", log)


@pytest.mark.parametrize("format_name", LATEX_FORMATS)
def test_latex_compiles_and_fits(tmp_path, format_name):
    listings = render_all_listings(format_name)
    log = compile_latex(tmp_path, get_preamble(listings[0]), "\\clearpage\n".join(listings))
    assert not find_layout_warnings(log)
    assert "multiply defined" not in (tmp_path / "paper.log").read_text(errors="replace")


@pytest.mark.parametrize("format_name", LATEX_FORMATS)
def test_published_algorithms_fit_in_one_of_two_columns(tmp_path, format_name):
    listings = [optim_ref.get(name).pseudocode(format_name) for name in papers()]
    preamble = (
        get_preamble(listings[0]) + r"\usepackage[text={6.75in, 9in}, columnsep=0.25in]{geometry}"
    )
    body = "\\clearpage\n".join(listings)
    assert not find_layout_warnings(
        compile_latex(tmp_path, preamble, body, document_class="[twocolumn]{article}")
    )


@pytest.mark.parametrize("format_name", LATEX_FORMATS)
def test_wrapped_comment_keeps_its_marker_at_the_right_of_a_column(tmp_path, format_name):
    listing = optim_ref.get("adadelta").pseudocode(format_name)
    preamble = get_preamble(listing) + r"\usepackage[text={3.25in, 9in}, left=1in]{geometry}"
    compile_latex(tmp_path, preamble, listing)
    marker_offsets = []

    def record_marker(text, matrix, text_matrix, *_):
        if "▷" in text:
            marker_offsets.append(matrix[4] + text_matrix[4] - 72)  # points from the left margin

    text = pypdf.PdfReader(tmp_path / "paper.pdf").pages[0].extract_text(visitor_text=record_marker)
    assert re.search(r"(?m)^▷ ?Rescale by the RMS of past updates$", text)
    assert len(marker_offsets) == 3 and min(marker_offsets) > 50


@pytest.mark.parametrize("format_name", LATEX_FORMATS)
def test_published_algorithms_fit_on_slides(tmp_path, format_name):
    listings = [optim_ref.get(name).pseudocode(format_name, floating=False) for name in papers()]
    parts = [part for listing in listings for part in listing.split("\n\n")]
    body = "\n".join(f"\\begin{{frame}}{{Title}}\n{part}\n\\end{{frame}}" for part in parts)
    log = compile_latex(tmp_path, get_preamble(listings[0]), body, document_class="{beamer}")
    assert not find_layout_warnings(log)


@optim_ref.algorithm("Descent with β₁ & 100% of x² ∈ ℝⁿ", provenance="Line one\n\\end{document}")
def unicode_rule(theta, grad, *, lr: Rate = 0.1):  # γ̂ ≥ 0
    for t in steps():  # noqa: B007
        theta = theta - lr * grad(theta)  # Step along −∇f, with ‖g‖ ≤ √v + ϵ, m̂ and Łojasiewicz
        yield theta


@pytest.mark.parametrize("format_name", LATEX_FORMATS)
def test_unicode_mathematics_compiles(tmp_path, format_name):
    listing = unicode_rule.pseudocode(format_name)
    symbols = tex_escapes.escape_tex(" ".join(tex_escapes._MATH_COMMANDS))
    latin = "".join(map(chr, range(0xA1, 0x180)))
    latin = tex_escapes.escape_tex(
        " ".join(x for x in latin if not tex_escapes.find_unsupported_characters(x))
    )
    log = compile_latex(
        tmp_path, get_preamble(listing), f"{listing}\\raggedright {symbols} {latin} last"
    )
    text = pypdf.PdfReader(tmp_path / "paper.pdf").pages[0].extract_text()
    assert not find_layout_warnings(log) and all(x in text for x in ("∇", "≤", "100%", "last"))


def test_bibliography_file_compiles(tmp_path):
    bibtex = (ROOT / "optim_ref" / "references.bib").read_text(encoding="utf-8")
    assert len(compile_bibliography(tmp_path, bibtex)) == bibtex.count("\n@") + 1


def test_exported_bibtex_compiles(tmp_path):
    algorithms = [optim_ref.get(name) for name in papers()]
    entries = {algorithm.definition.cite: algorithm.bibtex() for algorithm in algorithms}
    assert set(compile_bibliography(tmp_path, "".join(entries.values()))) == entries.keys()


@pytest.mark.parametrize("name", ["adamw", "adadelta"])
def test_typst_rows_do_not_overlap(name):
    """With rows in alternate colours, no row of pixels may have both."""
    colours = '#show table.cell: it => text(rgb(("#f00", "#00f").at(calc.rem(it.y, 2))), it)\n'
    source = colours + optim_ref.get(name).pseudocode("typst")
    image = Image.open(io.BytesIO(typst.compile(source.encode(), format="png", ppi=144)))
    red, _, blue = np.asarray(image.convert("RGB"), int).transpose(2, 0, 1)
    has_red, has_blue = (red - blue > 60).any(axis=1), (blue - red > 60).any(axis=1)
    assert has_red.any() and has_blue.any() and not (has_red & has_blue).any()


def test_typst_compiles_and_fits(tmp_path):
    size_assertions = """#show figure: it => layout(page => {
      assert(measure(it, width: page.width).height <= page.height, message: repr(it.caption))
      it
    })
    #show math.equation: it => context {
      assert(measure(it).width < 12.5cm, message: repr(it))
      it
    }
    """
    source = tmp_path / "paper.typ"
    body = "\n#pagebreak()\n".join(render_all_listings("typst"))
    source.write_text(size_assertions + body, encoding="utf-8")
    pdf, warnings = typst.compile_with_warnings(str(source), output=None)
    assert pdf.startswith(b"%PDF") and not warnings
    (tmp_path / "paper.pdf").write_bytes(pdf)
