"""The gallery's static images: thumbnails, featured surfaces, and the fallback figure."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LightSource, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from PIL import Image
from scipy import ndimage

from book.gallery_entries import Entry
from optim_ref.landscapes.surface import Surface
from optim_ref.plot_style import STYLE

COLORMAP = matplotlib.colormaps[STYLE["image.cmap"]]
SPRITE_COLUMN_COUNT = 10  # gallery.css has the same number
THUMBNAIL_WIDTH, FEATURED_WIDTH = 160, 640  # in pixels
# An orthographic view of a surface over the unit square, in a cell of this size and aspect ratio
CELL_WIDTH, CELL_HEIGHT = 1.44, 1.152
AZIMUTH, ELEVATION, RELIEF_HEIGHT = np.radians(30), np.radians(33), 0.5


def compute_loss_limits(surfaces: Sequence[Surface]) -> tuple[float, float]:
    """Return the lowest and highest finite loss of the surfaces and their trajectories."""
    arrays = [surface.loss for surface in surfaces]
    arrays += [path.loss for surface in surfaces for path in surface.paths.values()]
    losses = np.ma.masked_invalid(np.concatenate(arrays, axis=None))
    return float(losses.min()), float(losses.max())


def _project_points(x: Any, y: Any, height: Any) -> np.ndarray:
    """Map coordinates in [0, 1] to offsets from the centre of a cell."""
    x, y, height = x - 0.5, y - 0.5, RELIEF_HEIGHT * (height - 0.65)
    depth = x * np.sin(AZIMUTH) + y * np.cos(AZIMUTH)
    screen_x = x * np.cos(AZIMUTH) - y * np.sin(AZIMUTH)
    return np.array([screen_x, depth * np.sin(ELEVATION) + height * np.cos(ELEVATION)])


def _draw_relief(
    ax: Axes, entry: Entry, plane_name: str, resolution: int, line_width: float
) -> None:
    """Draw a shaded mesh from back to front, which is many times faster than mplot3d."""
    surface = entry.planes[plane_name].surface
    norm_class = {"log": LogNorm, "linear": Normalize}[entry.thumbnail_scale]
    norm = norm_class(*compute_loss_limits([surface]))
    heights = np.ma.filled(norm(np.ma.masked_invalid(surface.loss)), 1).astype(float)
    heights = ndimage.zoom(heights, resolution / len(heights), mode="nearest").clip(0, 1)
    x, y = np.meshgrid(*(np.linspace(0, 1, count) for count in heights.shape[::-1]))
    spacing = 1 / resolution
    intensity = LightSource(300, 45).hillshade(heights, RELIEF_HEIGHT, spacing, spacing)[..., None]
    colours = ((0.08 + 0.92 * COLORMAP(heights)[..., :3]) * (0.55 + 0.65 * intensity)).clip(0, 1)
    points = _project_points(x, y, heights)[:, ::-1, ::-1]
    ax.pcolormesh(*points, colours[::-1, ::-1], shading="gouraud")
    for path in surface.paths.values():
        grid = np.array([surface.x, surface.y])
        x, y = ((path.points - grid[:, 0]) / np.ptp(grid, axis=1)).T
        ax.plot(
            *_project_points(x, y, norm(path.plane_loss)),
            color="white",
            linewidth=line_width,
            path_effects=[withStroke(linewidth=1.8 * line_width, foreground="#00000060")],
        )


def _create_cell(width: int) -> Axes:
    """Create transparent Axes that fill a figure of `width` pixels."""
    size = width, round(width * CELL_HEIGHT / CELL_WIDTH)
    figure = Figure(np.divide(size, 64).tolist(), 64, facecolor="none")
    figure.set_layout_engine("none")
    ax = figure.add_axes((0, 0, 1, 1))
    ax.set_axis_off()
    ax.set(xlim=(-CELL_WIDTH / 2, CELL_WIDTH / 2), ylim=(-CELL_HEIGHT / 2, CELL_HEIGHT / 2))
    return ax


def _render_and_clear(ax: Axes) -> Image.Image:
    canvas = FigureCanvasAgg(ax.figure)  # type: ignore[arg-type]
    canvas.draw()
    for artist in [*ax.collections, *ax.lines]:
        artist.remove()
    return Image.fromarray(np.array(canvas.buffer_rgba()))


def write_sprite(entries: Sequence[Entry], plane_name: str, path: Path) -> None:
    """Write a grid of thumbnails. An entry without that plane shows another, or else its curve."""
    ax = _create_cell(THUMBNAIL_WIDTH)
    width, height = map(round, ax.figure.bbox.size)
    row_count = -(-len(entries) // SPRITE_COLUMN_COUNT)
    sprite = Image.new("RGBA", (SPRITE_COLUMN_COUNT * width, row_count * height))
    for index, entry in enumerate(entries):
        if entry.planes:
            name = plane_name if plane_name in entry.planes else next(iter(entry.planes))
            _draw_relief(ax, entry, name, resolution=33, line_width=2.2)
        else:
            heights = np.asarray(LogNorm()(entry.trials[0].validation_losses))
            x = np.linspace(-0.55, 0.55, len(heights))
            ax.plot(x, 0.7 * heights - 0.35, color=entry.colour, linewidth=4)
        row, column = divmod(index, SPRITE_COLUMN_COUNT)
        sprite.paste(_render_and_clear(ax), (column * width, row * height))
    sprite.save(path, quality=75, alpha_quality=60, method=2)


def write_featured_image(entry: Entry, plane_name: str, path: Path) -> None:
    ax = _create_cell(FEATURED_WIDTH)
    _draw_relief(ax, entry, plane_name, resolution=161, line_width=4)
    _render_and_clear(ax).save(path, quality=85, method=2)


def write_fallback_figure(entries: Sequence[Entry], plane_name: str, path: Path) -> None:
    """Write the entries' contours and curves, on shared scales."""
    surfaces = [entry.planes[plane_name].surface for entry in entries]
    with matplotlib.rc_context(STYLE):
        figure = Figure((9, 6))
        axes = figure.subplots(2, 2, sharex="row", sharey="row", height_ratios=(3, 2))
        for ax, entry, surface in zip(axes[0], entries, surfaces, strict=True):
            surface.plot("contour", ax, limits=compute_loss_limits(surfaces))
            ax.set_title(entry.title)
        for entry in entries:
            trial = entry.trials[0]
            epochs = np.divide(trial.gradient_counts, entry.training_example_count)
            axes[1, 0].plot(epochs, trial.train_losses, color=entry.colour, label=entry.title)
            axes[1, 1].plot(epochs, trial.validation_losses, color=entry.colour, label=entry.title)
        for ax, split in zip(axes[1], ("training", "validation"), strict=True):
            ax.set(xlabel="gradient evaluations, in epochs", ylabel=f"{split} loss", yscale="log")
            ax.legend()
        figure.savefig(path, dpi=140, pil_kwargs={"quality": 80, "method": 2})
