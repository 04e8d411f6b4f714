"""Add two checks that strict nbval lacks: compare images, and fail cells that were never run."""

import base64
import gc
import io
import os

import numpy as np
import pytest
from PIL import Image, ImageFilter

os.environ["TQDM_DISABLE"] = "1"  # whether a progress bar appears depends on the CPU's speed
os.environ["OPTIM_REF_LIVE"] = "0"  # as in book/refresh.py, which stores the outputs
gc.set_threshold(100_000)  # at the default, collection takes a third of the time to import torch

# Tolerances for antialiased edges, which round differently between machines
CHANNEL_TOLERANCE = 40  # out of 255, after blurring
MAX_CHANGED_PIXELS = 20


def pytest_configure(config):
    if config.getoption("nbval", False):
        from book.kernels import use_fork_server  # the library's tests run without Jupyter

        use_fork_server()


def get_image_outputs(outputs):
    return [output for output in outputs if "image/png" in output.get("data", {})]


def get_live_state(output):
    metadata = output["metadata"].get("image/png", {})
    return metadata.get("live") or metadata.get("linked")


def decode_blurred_pixels(output):
    image = Image.open(io.BytesIO(base64.b64decode(output["data"]["image/png"])))
    return np.asarray(image.convert("RGB").filter(ImageFilter.BoxBlur(1)), dtype=np.int16)


def describe_figure_difference(expected_output, actual_output):
    """Return how two image outputs differ, or None if they match within the tolerances."""
    if get_live_state(expected_output) != get_live_state(actual_output):
        return "its live state changed"
    if expected_output["data"]["image/png"] == actual_output["data"]["image/png"]:
        return None
    expected, actual = map(decode_blurred_pixels, (expected_output, actual_output))
    if expected.shape != actual.shape:
        return f"its size changed from {expected.shape} to {actual.shape}"
    changed_count = (abs(expected - actual).max(axis=-1) > CHANNEL_TOLERANCE).sum()
    return f"{changed_count} pixels changed" if changed_count > MAX_CHANGED_PIXELS else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    if hasattr(item, "test_outputs") and item.options["check"]:
        if item.cell.execution_count is None:
            item.raise_cell_error("The cell's execution_count is None; run `make refresh`")
        expected, actual = map(get_image_outputs, (item.cell.outputs, item.test_outputs))
        if len(expected) != len(actual):
            item.raise_cell_error(f"Expected {len(expected)} figures, got {len(actual)}")
        for difference in filter(None, map(describe_figure_difference, expected, actual)):
            item.raise_cell_error(f"A figure differs from the stored one: {difference}")
    return result
