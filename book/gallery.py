"""Generate the markup of the landscape gallery, and write the assets that it loads."""

import shutil
from collections.abc import Sequence
from functools import cache
from html import escape
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.colors import to_hex
from sphinx.application import Sphinx

from book import gallery_images
from book.gallery_entries import (
    PLANE_DESCRIPTIONS,
    Entry,
    list_entries,
    render_markdown,
    serialize_entry,
)
from optim_ref.live.bundle import bundle_script


class Feature(NamedTuple):
    """A surface on the front page, which links to its comparison with another."""

    id: str
    other_id: str
    plane: str
    caption: str


RESULTS_DIRECTORY = Path(__file__).resolve().parent.parent / "results"
SCRIPT_DIRECTORY = Path(__file__).with_name("gallery_scripts")
ASSETS_URL = "../_static/gallery"  # from a page in book/
DEFAULT_IDS, DEFAULT_PLANE = ("images/adam", "images/muon"), "principal"
FEATURES = [
    Feature("digits/plain-56", "digits/residual-56", "random", "A network of 56 layers"),
    Feature("digits/residual-56", "digits/plain-56", "random", "With skip connections"),
    Feature("images/muon", "images/adam", "principal", "Muon on Fashion-MNIST"),
]


@cache
def load_entries() -> dict[str, Entry]:
    return {entry.id: entry for entry in list_entries(RESULTS_DIRECTORY)}


def _render_thumbnails(entries: Sequence[Entry]) -> str:
    """Render a button for each entry, by section and family. The script enables them."""

    def render_button(entry: Entry) -> str:
        row, column = divmod(entries.index(entry), gallery_images.SPRITE_COLUMN_COUNT)
        return (
            f'<button type="button" value="{escape(entry.id)}" disabled '
            f'style="--row:{row};--column:{column}">{escape(entry.title)}</button>'
        )

    sections = []
    for section, section_entries in groupby(entries, attrgetter("section")):
        families = "".join(
            '<div class="thumbnail-family" role="group" '
            f'aria-label="{escape(family)} ({escape(section)})">'
            f"<p>{escape(family)}</p>{''.join(map(render_button, members))}</div>"
            for family, members in groupby(section_entries, attrgetter("family"))
        )
        title = f'<p class="section-title">{escape(section)}</p>'
        sections.append(f'{title}<div class="families">{families}</div>')
    return f'<div class="thumbnails"><div class="sections">{"".join(sections)}</div></div>'


def _render_fallback(entries: Sequence[Entry]) -> str:
    """Render the static figure that the script replaces."""
    sentences = [x for entry in entries for x in entry.sentences]
    sentences += [x for entry in entries for x in entry.planes[DEFAULT_PLANE].sentences]
    alt = (
        f"The trajectories of {' and '.join(entry.title for entry in entries)} over contours of "
        "the loss, and their training and validation curves."
    )
    return (
        f'<div class="fallback"><img alt="{escape(alt)}" class="dark-light inverted" '
        f'src="{ASSETS_URL}/fallback.webp" width="1260" height="840" loading="lazy">'
        f"<p>{render_markdown(' '.join(dict.fromkeys(sentences)))}</p></div>"
    )


def render_gallery(layout: str = "full") -> str:
    """Return the gallery's HTML. The `layout` "compact" has one row of thumbnails, at the top."""
    entries = load_entries()
    parts = [
        _render_fallback([entries[entry_id] for entry_id in DEFAULT_IDS]),
        _render_thumbnails(list(entries.values())),
    ]
    colours = " ".join(map(to_hex, gallery_images.COLORMAP(range(gallery_images.COLORMAP.N))))
    return (
        f'<landscape-gallery class="{layout}" data-left="{DEFAULT_IDS[0]}" '
        f'data-right="{DEFAULT_IDS[1]}" data-colours="{colours}">'
        f"{''.join(parts[::-1] if layout == 'compact' else parts)}</landscape-gallery>"
    )


def render_features() -> str:
    """Return the HTML of the front page's surfaces."""
    entries, links, devices = load_entries(), [], set()
    for index, feature in enumerate(FEATURES):
        entry = entries[feature.id]
        device = entry.planes[feature.plane].surface.about["device"]
        devices.add("a CPU" if device == "CPU" else "a GPU")
        fragment = (
            f"left={feature.id}&right={feature.other_id}&plane={feature.plane}&mode=3d"
            f"&scale={entry.thumbnail_scale}&format=1"
        )
        links.append(
            f'<a href="gallery.html#{escape(fragment)}"><img alt="Its loss surface in 3-D." '
            f'src="{ASSETS_URL}/featured-{index}.webp" width="640" height="512">'
            f"{feature.caption}</a>"
        )
    caption = (
        "The training loss over a plane through each network's weights, on its own scale, computed "
        f"on {' and '.join(sorted(devices))}. The line is the projected trajectory. Select a "
        "surface to rotate it."
    )
    return f'<div class="featured-landscapes">{"".join(links)}<p>{caption}</p></div>'


@cache  # two pages request the assets
def write_assets(output_directory: Path) -> None:
    entries = load_entries()
    for entry in entries.values():
        path = output_directory / "entries" / f"{entry.id}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(serialize_entry(entry))
    (output_directory / "gallery.js").write_text(bundle_script("gallery", SCRIPT_DIRECTORY))
    shutil.copy(SCRIPT_DIRECTORY / "gallery.css", output_directory)
    for name in PLANE_DESCRIPTIONS:
        gallery_images.write_sprite(list(entries.values()), name, output_directory / f"{name}.webp")
    for index, feature in enumerate(FEATURES):
        path = output_directory / f"featured-{index}.webp"
        gallery_images.write_featured_image(entries[feature.id], feature.plane, path)
    default_entries = [entries[entry_id] for entry_id in DEFAULT_IDS]
    path = output_directory / "fallback.webp"
    gallery_images.write_fallback_figure(default_entries, DEFAULT_PLANE, path)


def add_assets(app: Sphinx, page: str, template: str, context: Any, doctree: object) -> None:
    if "<landscape-gallery" in context.get("body", ""):
        write_assets(app.outdir / "_static" / "gallery")
        app.add_css_file("gallery/gallery.css")
        app.add_js_file("gallery/gallery.js", type="module")
