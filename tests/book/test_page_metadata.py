"""Each page's plain text, description and link preview."""

import re

import pytest
from bs4 import BeautifulSoup
from PIL import Image, ImageChops, ImageStat

from book import previews
from book.page_metadata import (
    MAX_DESCRIPTION_LENGTH,
    PageRecord,
    extract_description,
    read_page_settings,
    render_meta_tags,
)
from book.page_text import TextBlock, convert_formula
from tests.support.browser import SITE_DIRECTORY
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow


def parse_meta_tags(html):
    tags = BeautifulSoup(html.partition("<body")[0], "html.parser").select("meta[content]")
    return {tag.get("property") or tag.get("name"): tag["content"] for tag in tags}


def test_every_page_has_a_plain_description_and_its_own_preview(pages):
    descriptions = set()
    for path in pages:
        tags = parse_meta_tags(path.read_text())
        description, docname = tags["description"], path.relative_to(SITE_DIRECTORY).with_suffix("")
        descriptions.add(description)
        assert 30 < len(description) <= MAX_DESCRIPTION_LENGTH, path
        assert not re.search(r"[\\$`{<]\w", description + tags["og:title"]), path
        assert tags["og:description"] == description
        assert tags["twitter:card"] == "summary_large_image"
        image_path = previews.get_preview_path(docname.as_posix())
        assert tags["og:image"].endswith(image_path)
        with Image.open(SITE_DIRECTORY / image_path) as image:
            assert image.size == (1200, 630)
    assert len(descriptions) == len(pages)


def test_site_root_has_the_tags_of_the_front_page(pages):
    root_tags, front_tags = (
        parse_meta_tags((SITE_DIRECTORY / path).read_text())
        for path in ("index.html", "book/index.html")
    )
    assert root_tags["og:description"] == front_tags["og:description"]
    assert root_tags["og:image"].endswith("previews/book/index.jpg")
    assert root_tags[None] == "0; url=book/index.html"


def test_preview_shows_the_first_figure_of_its_page(pages):
    directory = SITE_DIRECTORY / "notebooks" / "algorithms"
    article = BeautifulSoup((directory / "sgd.html").read_text(), "html.parser").article
    preview_path = SITE_DIRECTORY / previews.get_preview_path("notebooks/algorithms/sgd")
    right_half = (previews.WIDTH // 2, previews.BANNER_HEIGHT, previews.WIDTH, previews.HEIGHT)

    def compute_difference(figure):
        expected = previews.draw_preview("Site", "SGD", "Text", directory / figure["src"])
        difference = ImageChops.difference(expected, Image.open(preview_path)).crop(right_half)
        return max(ImageStat.Stat(difference).mean)

    first_figure, second_figure = article.select("img")[:2]
    assert compute_difference(first_figure) < 3 < compute_difference(second_figure)


@pytest.mark.parametrize("has_figure", [False, True])
def test_long_text_stays_inside_its_column(has_figure, tmp_path):
    Image.new("RGB", (90, 60), "white").save(tmp_path / "blank.png")
    figure_path = tmp_path / "blank.png" if has_figure else None
    title, description = "Reparametrization " * 5, "descriptive words " * 16
    image = previews.draw_preview("Site", title, description, figure_path)
    body = image.crop((0, previews.BANNER_HEIGHT + 1, previews.WIDTH, previews.HEIGHT))
    _, top, right, bottom = ImageChops.invert(body).getbbox()
    width = previews.TEXT_WIDTH_BESIDE_FIGURE if has_figure else body.width - 2 * previews.MARGIN
    assert right <= previews.MARGIN + width + 2  # a glyph can overhang its advance width
    assert top > 40 and bottom < body.height - 40


@pytest.mark.parametrize(("site_url", "prefix"), [("https://a.test/b/",) * 2, ("", "../")])
def test_image_url_is_absolute_if_site_url_is_known(site_url, prefix):
    record = PageRecord("x/y", "Title", 'A "quoted" <b>.', [], [], [], None)
    tags = parse_meta_tags(render_meta_tags(record, "Site", site_url, "x/y"))
    assert tags["og:image"] == f"{prefix}_static/previews/x/y.jpg"
    assert tags["description"] == record.description


@pytest.mark.parametrize(
    ("tex", "expected"),
    [
        (r"\beta_2", "β₂"),
        (r"\gamma = 0.1", "γ = 0.1"),
        (r"10^{-8}", "10⁻⁸"),
        (r"\frac{1}{1-\mu}", "1/(1−μ)"),
        (r"\sqrt{\kappa}", "√κ"),
        (r"\hat v", "…"),
        (r"x^{\alpha}", "…"),
        (r"a + b + c + d + e + f + g + h", "…"),
    ],
)
def test_short_formula_becomes_unicode(tex, expected):
    assert convert_formula(tex) == expected


@pytest.mark.parametrize(
    ("paragraph", "expected"),
    [
        ("One by Li et al. (2018). Two. It is:", "One by Li et al. (2018). Two."),
        ("One. It is … here. Three.", "One."),
        (f"{'word ' * 30}ends. Two.", f"{'word ' * 30}ends."),
        ("word " * 99, f"{'word ' * 55}word…"),
    ],
)
def test_description_has_whole_sentences(paragraph, expected):
    blocks = [TextBlock("title", "Title"), TextBlock("paragraph", paragraph)]
    assert extract_description(blocks) == expected


def test_page_settings_name_existing_pages_and_known_keys():
    for docname, settings in read_page_settings().items():
        assert any((ROOT / f"{docname}{suffix}").exists() for suffix in (".md", ".ipynb")), docname
        assert settings.keys() <= {"keywords", "description"}, docname
