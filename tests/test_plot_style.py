"""The palette is legible in both colour schemes, and a label's text is the caller's."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from optim_ref.plot_style import PALETTE, colour, find_label_colour

LUMINANCE = np.array([0.2126, 0.7152, 0.0722])
LINEAR_RGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], LUMINANCE, [0.0193, 0.1192, 0.9505]])
# Dichromacy, as a map of linear RGB
VISION_MATRICES = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
}


def compute_linear_rgb(hex_colour, scheme):
    rgb = np.array(to_rgb(hex_colour))
    if scheme == "dark":  # the CSS filter invert(0.93) hue-rotate(180deg)
        inverted = 0.93 - 0.86 * rgb
        rgb = np.clip(2 * LUMINANCE @ inverted - inverted, 0, 1)
    return np.where(rgb < 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)


def convert_to_cielab(linear_rgb):
    xyz = LINEAR_RGB_TO_XYZ @ np.clip(linear_rgb, 0, 1) / LINEAR_RGB_TO_XYZ.sum(1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize(("scheme", "min_contrast"), [("light", 3), ("dark", 4.5)])
def test_every_colour_contrasts_with_the_background(scheme, min_contrast):
    for name, value in PALETTE.items():
        low, high = sorted(LUMINANCE @ compute_linear_rgb(x, scheme) for x in (value, "white"))
        assert (high + 0.05) / (low + 0.05) >= min_contrast, name


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("vision", VISION_MATRICES)
def test_every_two_colours_are_distinct(scheme, vision):
    coordinates = {
        name: convert_to_cielab(VISION_MATRICES[vision] @ compute_linear_rgb(value, scheme))
        for name, value in PALETTE.items()
    }
    for first, second in combinations(PALETTE, 2):  # a just noticeable difference is about 2.3
        assert np.linalg.norm(coordinates[first] - coordinates[second]) > 9, (first, second)


def test_label_has_the_colour_of_the_algorithm_that_it_names():
    assert find_label_colour("Heavy ball") == colour("heavy_ball")
    assert find_label_colour("Averaged SGD") == find_label_colour("asgd") == colour("asgd")
    assert find_label_colour("my run") is None
