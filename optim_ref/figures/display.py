"""Figures and tables as notebook output."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Iterable, Sequence
from html import escape

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from PIL import Image

from optim_ref.figures.interactive import build_interactive_output
from optim_ref.plot_style import INTERACTIVE_STATES, WIDE_PANEL_SIZE

COLUMN_WIDTH = 880  # in CSS pixels
_RENDER_DPI = 220  # about twice the displayed resolution of a half panel, for high-density screens
_MAX_IMAGE_HEIGHT = 1300  # in pixels; limits the file size of a tall panel


def show(*panels: Axes, caption: str) -> None:
    """Display panels as PNG images above one caption.

    An interactive panel also includes its script, unless the environment variable
    `OPTIM_REF_LIVE` is 0.

    Args:
        *panels: Axes from `panel`. Each needs alt text and a label on both axes.
        caption: The caption, in Markdown.
    """
    from IPython.display import display

    for ax in panels:
        figure = ax.figure
        assert isinstance(figure, Figure)
        alt = str(figure.get_label())
        _check_labels(ax, alt)
        if ax.get_legend() is None and ax.get_legend_handles_labels()[0]:
            ax.legend()
        simplify_log_ticks(ax)
        png_base64 = _encode_png(figure)
        width = COLUMN_WIDTH if figure.get_figwidth() >= WIDE_PANEL_SIZE[0] else COLUMN_WIDTH // 2
        mime_bundle = {"image/png": png_base64, "text/plain": alt}
        metadata = {"alt": alt, "width": width}
        if ax in INTERACTIVE_STATES:
            kind, state_json = INTERACTIVE_STATES[ax]
            metadata[kind] = state_json  # the site builds the interactive figure from this
            if os.environ.get("OPTIM_REF_LIVE") != "0":
                source = f"data:image/png;base64,{png_base64}"
                image_html = f'<img src="{source}" alt="{escape(alt)}" width="{width}">'
                mime_bundle |= build_interactive_output(ax, image_html)
        display(mime_bundle, metadata={"image/png": metadata}, raw=True)
    display({"text/markdown": caption}, raw=True)


def _check_labels(ax: Axes, alt: str) -> None:
    xlabel, ylabel = ax.get_xlabel(), ax.get_ylabel()
    if not alt or (ax.axison and not (xlabel and ylabel)):
        raise ValueError(
            f"a panel needs alt text and both axis labels, got {alt=}, {xlabel=}, {ylabel=}"
        )


def _encode_png(figure: Figure) -> str:
    """Render the figure as a base64 PNG with a 256-colour palette."""
    width, height = figure.get_size_inches()
    dpi = _RENDER_DPI * min(1, WIDE_PANEL_SIZE[0] / width)
    figure.set_dpi(min(dpi, _MAX_IMAGE_HEIGHT // height))
    # savefig would draw the figure twice, and compress pixels that are only decoded again
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    image, png = Image.frombytes("RGB", size, pixels, "raw", "RGBX"), io.BytesIO()
    image.quantize(256, Image.Quantize.MEDIANCUT).save(png, "png")
    return base64.b64encode(png.getvalue()).decode()


def simplify_log_ticks(ax: Axes) -> None:
    """Label a logarithmic axis of a short range as 0.1, 0.2, 0.5 instead of as powers of ten."""
    for axis in (ax.xaxis, ax.yaxis):
        low, high = sorted(axis.get_view_interval())
        has_default_ticks = isinstance(axis.get_major_locator(), LogLocator)
        if has_default_ticks and low > 5e-4 and high < min(2e4, 400 * low):
            axis.set_major_locator(LogLocator(subs=(1, 3) if high > 30 * low else (1, 2, 5)))
            if high < 4 * low:
                axis.set_major_locator(MaxNLocator(5))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Display a Markdown table. The first column is left-aligned, and the rest right-aligned.

    Args:
        header: The column titles.
        rows: The cells of each row, which are converted by `str` and read as Markdown. Round
            numbers to the digits that are reproducible.
    """
    from IPython.display import display

    alignment_row = [":--", *["--:"] * (len(header) - 1)]
    lines = (f"| {' | '.join(map(str, row))} |" for row in (header, alignment_row, *rows))
    display({"text/markdown": "\n".join(lines)}, raw=True)
