"""Draw the image that chat and social sites show for a link to a page."""

from functools import cache
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont, ImageOps

WIDTH, HEIGHT = 1200, 630
MARGIN = 56
BANNER_HEIGHT = 76
TEXT_WIDTH_BESIDE_FIGURE = 420
ACCENT_COLOR, TITLE_COLOR, TEXT_COLOR = "#0072b2", "#14181e", "#48566b"
LINE_SPACING = 1.25
REGULAR_FONT, BOLD_FONT = "DejaVuSans.ttf", "DejaVuSans-Bold.ttf"  # matplotlib ships them


def get_preview_path(docname: str) -> str:
    """Return the image's path relative to the site's root."""
    return f"_static/previews/{docname}.jpg"


@cache
def _load_font(name: str, size: int) -> ImageFont.FreeTypeFont:
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", name)
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def _wrap_text(text: str, font: ImageFont.FreeTypeFont, width: int) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        if lines and font.getlength(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _fit_text(
    text: str, font_name: str, max_size: int, width: int, height: float
) -> tuple[list[str], ImageFont.FreeTypeFont]:
    """Wrap `text` at the largest font size, up to `max_size`, at which it fits in the box."""
    for size in range(max_size, 8, -2):
        font = _load_font(font_name, size)
        lines = _wrap_text(text, font, width)
        if len(lines) * size * LINE_SPACING <= height and max(map(font.getlength, lines)) <= width:
            break
    return lines, font


def _paste_figure(image: Image.Image, figure_path: Path, box: tuple[int, int, int, int]) -> None:
    left, top, right, bottom = box
    with Image.open(figure_path) as source:
        figure = ImageOps.contain(source.convert("RGBA"), (right - left, bottom - top))
    position = (left + right - figure.width) // 2, (top + bottom - figure.height) // 2
    image.paste(figure, position, mask=figure)


def draw_preview(
    site_title: str, title: str, description: str, figure_path: Path | None
) -> Image.Image:
    """Draw a banner with the site's title, and under it the page's text beside its figure."""
    image = Image.new("RGB", (WIDTH, HEIGHT), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, WIDTH, BANNER_HEIGHT), fill=ACCENT_COLOR)
    banner_text = site_title if site_title != title else "optim_ref"
    draw.text((MARGIN, BANNER_HEIGHT / 2), banner_text, "white", _load_font(BOLD_FONT, 30), "lm")

    width, title_size, text_size = WIDTH - 2 * MARGIN, 80, 38
    if figure_path:
        width, title_size, text_size = TEXT_WIDTH_BESIDE_FIGURE, 64, 26
        box = (MARGIN + width + 24, BANNER_HEIGHT + 20, WIDTH - 24, HEIGHT - 20)
        _paste_figure(image, figure_path, box)

    height, gap = HEIGHT - BANNER_HEIGHT - 2 * MARGIN, 20
    title_lines, title_font = _fit_text(title, BOLD_FONT, title_size, width, height * 0.45)
    title_height = len(title_lines) * title_font.size * LINE_SPACING + gap
    lines, font = _fit_text(description, REGULAR_FONT, text_size, width, height - title_height)
    top = (BANNER_HEIGHT + HEIGHT - title_height - len(lines) * font.size * LINE_SPACING) / 2
    for index, line in enumerate(title_lines):
        y = top + index * title_font.size * LINE_SPACING
        draw.text((MARGIN, y), line, TITLE_COLOR, title_font)
    for index, line in enumerate(lines):
        y = top + title_height + index * font.size * LINE_SPACING
        draw.text((MARGIN, y), line, TEXT_COLOR, font)
    return image
