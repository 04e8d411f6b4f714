import gc

import pytest
import torch

from tests.support.tools import ROOT, skip_or_fail

HAS_CUDA = torch.cuda.is_available()  # initializes the driver before a test hides the devices


def pytest_collection_finish():
    """Stop the garbage collector from traversing the imported modules and the collected tests."""
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # otherwise Triton's bindings report frozen objects as leaks at exit


@pytest.fixture(autouse=True)
def select_device(request, monkeypatch):
    """Hide the GPU unless the test is marked `gpu`, so that results match across machines."""
    if request.node.get_closest_marker("gpu"):
        if not HAS_CUDA:
            pytest.skip("needs a CUDA device")
    elif HAS_CUDA:
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # for subprocesses


@pytest.fixture(scope="module")
def pages():
    """The paths of the built site's HTML pages."""
    sections = (ROOT / "_build" / "html" / name for name in ("book", "docs", "notebooks"))
    paths = sorted(path for directory in sections for path in directory.rglob("*.html"))
    return paths or skip_or_fail("needs the site: run `make book`")


@pytest.fixture(scope="module")
def browser(pages):
    from tests.support.browser import open_browser  # the GPU tests run without Playwright

    with open_browser() as site_browser:
        yield site_browser


@pytest.fixture(scope="module")
def firefox(browser):
    from tests.support.browser import SiteBrowser, launch_firefox

    site_browser = SiteBrowser(browser.playwright, launch_firefox, browser.base_url)
    with site_browser.browser:
        yield site_browser


def pytest_generate_tests(metafunc):
    """Run a test that is marked `cross_browser` once for each browser's fixture."""
    if metafunc.definition.get_closest_marker("cross_browser"):
        fixture_names, ids = ["browser", "firefox"], ["chromium", "firefox"]
        metafunc.parametrize("open_page", fixture_names, indirect=True, ids=ids)


@pytest.fixture
def open_page(request):
    """A function that opens a page. A script error, or a failed or external request, fails."""
    site_browser = request.getfixturevalue(getattr(request, "param", "browser"))
    site_browser.errors.clear()
    yield site_browser
    assert not site_browser.errors
