"""Render TeX with KaTeX at build time, so that pages need no script for mathematics."""

import json
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

BOOK_DIRECTORY = Path(__file__).resolve().parent


@cache
def _get_katex_process() -> subprocess.Popen[str]:
    command = ["node", str(BOOK_DIRECTORY / "katex.mjs")]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    )


@cache
def render_tex(tex: str, is_display: bool = False) -> str:
    """Return KaTeX's HTML for `tex`. Invalid TeX raises ValueError."""
    process = _get_katex_process()
    assert process.stdin and process.stdout
    request = {"tex": tex, "displayMode": is_display}
    print(json.dumps(request), file=process.stdin, flush=True)
    response: dict[str, str] = json.loads(process.stdout.readline())
    if "error" in response:
        raise ValueError(response["error"])
    return response["html"]


def split_equations(tex: str) -> list[str]:
    r"""Split a display at each `\qquad` outside any group, where a narrow page may break it."""
    equations, start, depth = [], 0, 0
    for token in re.finditer(r"\\[a-zA-Z]+|\\.|[{}]", tex):
        depth += token[0] in ("{", r"\begin", r"\left")
        depth -= token[0] in ("}", r"\end", r"\right")
        if token[0] == r"\qquad" and not depth:
            equations.append(tex[start : token.start()])
            start = token.end()
    return [equation for equation in (*equations, tex[start:]) if equation.strip()]


def copy_assets(static_directory: Path) -> None:
    """Copy KaTeX's style sheet and fonts from node_modules."""
    katex_directory = BOOK_DIRECTORY.parent / "node_modules" / "katex" / "dist"
    legacy_formats = shutil.ignore_patterns("*.ttf", "*.woff")
    shutil.copytree(
        katex_directory / "fonts",
        static_directory / "fonts",
        ignore=legacy_formats,
        dirs_exist_ok=True,
    )
    shutil.copy(katex_directory / "katex.min.css", static_directory)
