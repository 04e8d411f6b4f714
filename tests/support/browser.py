"""The built site, served under a sub-path to a real browser."""

import os
import re
from contextlib import contextmanager
from importlib.metadata import version
from urllib.parse import urljoin

from packaging.version import Version
from playwright.sync_api import expect, sync_playwright

from tests.support.http_server import serve_directory
from tests.support.tools import ROOT, find_program, skip_or_fail

SITE_DIRECTORY = ROOT / "_build" / "html"
TIMEOUT_MS = 300_000  # only ends a hung test: every wait is on a condition
expect.set_options(timeout=TIMEOUT_MS)
FIREFOX_PREFERENCES = {
    "dom.events.testing.asyncClipboard": True,
    # No background requests. Playwright itself turns off updates, telemetry and Safe Browsing
    "browser.region.network.url": "",
    "browser.region.update.enabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.dns.disablePrefetch": True,
    "network.dns.disabled": True,  # the site is served at an IP address
    "network.trr.mode": 5,  # no DNS over HTTPS
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}


class SiteBrowser:
    """Opens the page at a path relative to the URL `base_url`, when called.

    `errors` collects script errors, and the URLs of failed and external requests.
    """

    def __init__(self, playwright, launch, base_url):
        self.playwright, self.browser, self.base_url = playwright, launch(playwright), base_url
        self.is_firefox = launch is launch_firefox
        self.pages, self.errors = {}, []

    def __call__(self, path, width=1400, scheme="light", **page_options):
        key = width, scheme, *page_options.items()
        if key not in self.pages:
            page = self.pages[key] = self._create_page(
                scheme, viewport={"width": width, "height": 900}, **page_options
            )
            page.set_default_timeout(TIMEOUT_MS)
            page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), self.block_request)
            page.on("pageerror", self._record_script_error)
            page.on("response", self._record_http_error)
        page = self.pages[key]
        page.goto("about:blank")
        page.goto(urljoin(self.base_url, path))
        loading_selector = ":is(optim-figure, optim-playground, optim-linked):not([data-ready])"
        page.wait_for_function(f"!document.querySelector('{loading_selector}')")
        page.evaluate("document.fonts.ready.then(() => {})")  # a font load would shift the layout
        return page

    def _create_page(self, scheme, **options):
        if not self.is_firefox:
            permissions = ["clipboard-read", "clipboard-write"]
            return self.browser.new_page(color_scheme=scheme, permissions=permissions, **options)
        # Firefox cannot emulate prefers-color-scheme, so store the setting of the theme's switch
        page = self.browser.new_page(**options)
        page.add_init_script(
            f"if (location.host) localStorage.mode = localStorage.theme = '{scheme}'"
        )
        return page

    @contextmanager
    def freeze_clock(self, page):
        """Fire timers and animation frames only as `page.clock` advances; then close `page`."""
        page.clock.pause_at(0)
        try:
            yield
        finally:
            self.pages = {key: other for key, other in self.pages.items() if other is not page}
            page.close()

    def block_request(self, route):
        self.errors.append(route.request.url)
        route.abort()

    def _record_script_error(self, error):
        # Firefox reports this for valid MathML that it lays out before it has parsed all of it
        if not str(error).startswith("Incorrect number of children for <m"):
            self.errors.append(str(error))

    def _record_http_error(self, response):
        if response.status >= 400:
            self.errors.append(response.url)


def launch_chromium(playwright):
    return playwright.chromium.launch(
        executable_path=find_program("chromium", "chromium-browser", "google-chrome"),
        args=["--enable-unsafe-swiftshader"],  # WebGL without a GPU
        timeout=TIMEOUT_MS,
    )


def launch_firefox(playwright):
    """Launch a stock Firefox, which Playwright drives through WebDriver BiDi."""
    # From 1.65, Playwright sends emulation.setMediaFeaturesOverride, which Firefox 153 lacks
    if Version(installed := version("playwright")) >= Version("1.65"):
        skip_or_fail(f"Firefox needs the playwright of requirements.txt, got {installed}")
    return playwright.firefox.launch(
        channel="moz-firefox",
        executable_path=find_program("firefox-esr", "firefox"),
        firefox_user_prefs=FIREFOX_PREFERENCES,
        env=os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},  # honors services.settings.server
        timeout=TIMEOUT_MS,
    )


@contextmanager
def open_browser():
    """Serve the site, and yield a `SiteBrowser` for Chromium."""
    with serve_directory(SITE_DIRECTORY.parent) as base_url, sync_playwright() as playwright:
        yield SiteBrowser(playwright, launch_chromium, f"{base_url}{SITE_DIRECTORY.name}/")
