"""Render a listing for the LaTeX packages algpseudocode, algorithmic and algorithm2e."""

from __future__ import annotations

from optim_ref.printers.listing import SEPARATOR, Line, Listing
from optim_ref.printers.markup import format_inline_math, format_inputs
from optim_ref.printers.tex_escapes import escape_tex

MAX_UNBROKEN_COMMENT_LENGTH = 36  # characters, which fit in a column at any depth
_BEGIN = r"\begin{algorithm}"
# A comment that does not fit moves to the right margin of the next line. The command declares no
# parameter, since beamer rejects a # inside a frame.
_COMMENT_STYLE = (
    r"\renewcommand{\algorithmiccomment}"
    r"{\unskip\hfill\penalty0\quad\mbox{}\nobreak\hskip0pt plus1filll$\triangleright$~}"
)
_BEGIN_ALGORITHMIC = r"\begin{algorithmic}[1]\raggedright\setlength{\lineskip}{3pt}"


def _format_formulas(line: Line) -> str:
    return ",\\enspace ".join(map(format_inline_math, line.math.split(SEPARATOR)))


def _format_comment(line: Line) -> str:
    text = escape_tex(line.comment)
    return f"\\mbox{{{text}}}" if 0 < len(line.comment) <= MAX_UNBROKEN_COMMENT_LENGTH else text


def _format_name(line: Line) -> str:
    return f"\\textsc{{{escape_tex(line.word)}}}({_format_formulas(line)})"


def _build_environment(
    listing: Listing, opening: list[str], inputs_template: str, rows: list[str], closing: list[str]
) -> str:
    inputs = format_inputs(listing, f"  {inputs_template}", "${{{}}}$".format, escape_tex)
    indents = ("  " * (line.depth + 1) for line in listing.lines)
    return "\n".join(
        [
            _BEGIN,
            f"\\caption{{{escape_tex(listing.caption)}}}\\label{{alg:{listing.label}}}",
            *[r"\small"] * listing.may_overfill_page,
            *opening,
            *inputs,
            *map(str.__add__, indents, rows),
            *closing,
            r"\end{algorithm}",
        ]
    )


def render_algpseudocode(listing: Listing) -> str:
    rows = []
    for line in listing.lines:
        math = _format_formulas(line)
        text = {
            "set": f"\\State {math}",
            "return": f"\\State \\Return {math}",
            "for": f"\\For{{{math}}}",
            "if": f"\\If{{{math}}}",
            "else if": f"\\ElsIf{{{math}}}",
            "else": "\\Else",
            "function": f"\\Function{{{line.word}}}{{{math}}}",
            "end": f"\\End{line.word.title()}",
        }[line.kind]
        rows.append(f"{text} \\Comment{{{_format_comment(line)}}}" if line.comment else text)
    opening = [_COMMENT_STYLE, _BEGIN_ALGORITHMIC]
    return _build_environment(listing, opening, r"\Require #", rows, [r"\end{algorithmic}"])


def render_algorithmic(listing: Listing) -> str:
    r"""The package has no functions, so one is a \LOOP with other keywords.

    \RETURN is not used either, since the copies in some conference templates lack it.
    """
    rows = []
    for line in listing.lines:
        math = _format_formulas(line)
        comment = f" \\COMMENT{{{_format_comment(line)}}}" if line.comment else ""
        header_comment = f"[{{{_format_comment(line)}}}]" if line.comment else ""
        text = {
            "set": f"\\STATE {math}{comment}",
            "return": f"\\STATE \\textbf{{return}} {math}{comment}",
            "for": f"\\FOR{header_comment}{{{math}}}",
            "if": f"\\IF{header_comment}{{{math}}}",
            "else if": f"\\ELSIF{header_comment}{{{math}}}",
            "else": "\\ELSE",
            "function": r"\renewcommand{\algorithmicendloop}{\textbf{end function}}"
            f"\\renewcommand{{\\algorithmicloop}}{{\\textbf{{function}} {_format_name(line)}}}"
            r"\LOOP",
            "end": "\\ENDLOOP" if line.word == "function" else f"\\END{line.word.upper()}",
        }[line.kind]
        rows.append(text)
    opening = [_COMMENT_STYLE, _BEGIN_ALGORITHMIC]
    return _build_environment(listing, opening, r"\REQUIRE #", rows, [r"\end{algorithmic}"])


def render_algorithm2e(listing: Listing) -> str:
    rows = []
    for index, line in enumerate(listing.lines):
        math = _format_formulas(line)
        comment = f"\\algorithmiccomment{{{_format_comment(line)}}}" if line.comment else ""
        header_comment = f"({comment})" if comment else ""
        siblings = (other for other in listing.lines[index + 1 :] if other.depth == line.depth)
        # \uIf and \uElseIf omit the "end", for a branch that another one follows
        prefix = "u" if line.kind.endswith("if") and next(siblings).kind != "end" else ""
        text = {
            "set": f"{math}{comment}\\;",
            "return": f"\\Return {math}{comment}\\;",
            "for": f"\\For{header_comment}{{{math}}}{{",
            "if": f"\\{prefix}If{header_comment}{{{math}}}{{",
            "else if": f"}}\\{prefix}ElseIf{header_comment}{{{math}}}{{",
            "else": "}\\Else{",
            "function": f"\\Fn{{\\textup{{{_format_name(line)}}}}}{{",
            "end": "}",
        }[line.kind]
        rows.append(text)
    opening = [
        r"\DontPrintSemicolon\SetArgSty{textup}\SetAlgoLined\SetKwProg{Fn}{function}{}{end}",
        _COMMENT_STYLE.replace(r"\renewcommand{\algorithmiccomment}", r"\def\algorithmiccomment"),
        r"\setlength{\lineskip}{3pt}",
    ]
    return _build_environment(listing, opening, r"\KwIn{#}", rows, [])


def fit_on_slide(environment: str) -> str:
    """Make a rendered listing no float, and scale it down if it is taller than a frame's body."""
    return "\n".join(
        [
            r"\sbox0{\begin{minipage}{\linewidth}",
            environment.replace(_BEGIN, rf"{_BEGIN}[H]\footnotesize", 1),
            r"\end{minipage}}",
            r"\noindent\ifdim\dimexpr\ht0+\dp0>0.85\textheight",
            r"\resizebox*{!}{0.85\textheight}{\usebox0}\else\usebox0\fi",
        ]
    )
