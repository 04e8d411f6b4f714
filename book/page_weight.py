"""Reduce the bytes that each built page loads: drop unused assets, and defer optional ones."""

import re
import subprocess
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

from fontTools import subset
from PIL import Image
from sphinx.application import Sphinx

from book.live import NODE_MODULES

_IMAGE = re.compile(r'<img (alt="[^"]*"(?: class="[^"]*")? src="([^"]+\.png)")[^>]*>')
_LIVE_SCRIPT = re.compile(r'<script type="module" (src="[^"]*/live\.js[^"]*")>')
_GLYPH = re.compile(r"\\([ef][0-9a-f]{3})\b|([\ue000-\uf8ff])")
_FONT = "vendor/fontawesome/webfonts/fa-solid-900"
_THEME_STYLE_SHEET = "styles/pydata-sphinx-theme.css"
_VENDOR_STYLE_SHEETS = (_THEME_STYLE_SHEET, "sphinx-design.min.css", "mystnb.*.css")
_COMPOSED_NAMES = {"bs-tooltip-auto", "data-bs-popper"}  # Bootstrap builds these from parts
_SPHINX_SEARCH_SCRIPTS = ("searchtools.js", "language_data.js", "sphinx_highlight.js")


def reduce_page_weight(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.format != "html":
        return
    site_directory = Path(app.outdir)
    for name in _SPHINX_SEARCH_SCRIPTS:
        (site_directory / "_static" / name).unlink(missing_ok=True)
    for path in site_directory.rglob("*.html"):
        _rewrite_page(path)
    _remove_unused_rules(site_directory)
    _subset_icon_font(site_directory / "_static")


def _remove_unused_rules(site_directory: Path) -> None:
    """Remove each vendor CSS rule whose selector has a name that no page or script contains."""
    names = set(_COMPOSED_NAMES)
    for pattern in "*.html", "*.dialects.txt", "*.js":
        for path in site_directory.rglob(pattern):
            names.update(re.findall(r"[\w-]+", path.read_text()))
    with NamedTemporaryFile("w") as content:
        print(*names, file=content, flush=True)
        command = [str(NODE_MODULES / ".bin" / "purgecss"), "--content", content.name]
        for pattern in _VENDOR_STYLE_SHEETS:
            for path in (site_directory / "_static").glob(pattern):
                subprocess.run([*command, "--css", path, "--output", path], check=True)


def _subset_icon_font(static_directory: Path) -> None:
    """Keep the glyphs that a CSS rule still uses, about twenty of the theme's 2,000."""
    theme_path = static_directory / _THEME_STYLE_SHEET
    theme_css = theme_path.read_text()
    theme_path.write_text(theme_css.replace(f'{_FONT}.woff2) format("woff2")', f"{_FONT}.otf)"))
    all_css = "".join(path.read_text() for path in static_directory.rglob("*.css"))
    glyphs = "".join(glyph or chr(int(code, 16)) for code, glyph in _GLYPH.findall(all_css))
    font_stem = static_directory / _FONT
    subset.main([f"{font_stem}.ttf", f"--text={glyphs}", f"--output-file={font_stem}.otf"])


def _defer_image(page_directory: Path, match: re.Match[str]) -> str:
    """Load an image lazily. Its size reserves its space, and the style sheet sets its width."""
    with Image.open(page_directory / match[2]) as image:
        return f'<img loading="lazy" width="{image.width}" height="{image.height}" {match[1]}>'


def _start_figures_early(html: str) -> str:
    """Run the live script once the last figure is parsed, instead of after the whole page.

    A module runs once, at the first of its tags that is ready.
    """
    before, end_tag, after = html.rpartition("</optim-figure>")
    if end_tag and (script := _LIVE_SCRIPT.search(before)):
        return f'{before}<script type="module" async {script[1]}></script>{end_tag}{after}'
    return html


def _rewrite_page(path: Path) -> None:
    """Remove unused scripts, and load dialect tabs and images lazily."""
    html = path.read_text()
    html = re.sub(r'<script defer src="[^"]*/fontawesome\.js[^"]*"></script>', "", html)
    html = re.sub(r'<script src="[^"]*/sphinx_highlight\.js[^"]*"></script>', "", html)
    if match := re.search(r"(?s)<!--tabs-->(.*)<!--/tabs-->", html):
        tabs_path = path.with_suffix(".dialects.txt")
        tabs_path.write_text(match[1])
        fallback = "<noscript>This needs scripts.</noscript>"
        placeholder = f'<div data-tabs="{tabs_path.name}">{fallback}</div>'
        html = html.replace(match[0], placeholder)
    html = html.replace(' aria-label="Toggle hidden content"', "")  # it overrides the visible label
    html = _IMAGE.sub(partial(_defer_image, path.parent), html)
    path.write_text(_start_figures_early(html))
