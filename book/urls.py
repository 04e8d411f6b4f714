"""The public URLs of the repository and the site, and the buttons that link to them."""

import os
import re
from pathlib import Path
from typing import Any

import yaml
from sphinx.application import Sphinx
from sphinx.errors import ConfigError

SITE_BRANCH = "gh-pages"  # the workflow pushes the site here, and Colab reads its notebooks


def get_repository(app: Sphinx) -> str:
    """Return `owner/name` from _config.yml, else from GitHub Actions, else an empty string."""
    config = yaml.safe_load(Path(app.srcdir, "_config.yml").read_text())
    url = config["repository"]["url"] or ""
    match = re.fullmatch(r"(?:https://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?)?", url)
    if not match:
        raise ConfigError(f"repository.url must be https://github.com/OWNER/NAME, got {url!r}")
    return match[1] or os.environ.get("GITHUB_REPOSITORY", "")


def get_site_url(app: Sphinx) -> str:
    """Return the site's public URL with a trailing slash, or "" if it is unknown.

    `html_baseurl` takes precedence over the repository's GitHub Pages URL.
    """
    if base_url := app.config.html_baseurl:
        return f"{base_url.rstrip('/')}/"
    owner, _, name = get_repository(app).partition("/")
    if not owner:
        return ""
    host = f"{owner.lower()}.github.io"
    return f"https://{host}/" if name.lower() == host else f"https://{host}/{name}/"


def add_launch_buttons(
    app: Sphinx, page: str, template: str, context: Any, doctree: object
) -> None:
    repository, suffix = get_repository(app), context.get("page_source_suffix")
    if not (repository and suffix):
        return
    links = {"Source": f"https://github.com/{repository}/blob/HEAD/{page}{suffix}"}
    if suffix == ".ipynb":
        notebook_path = f"{repository}/blob/{SITE_BRANCH}/_sources/{page}.ipynb"
        links["Colab"] = f"https://colab.research.google.com/github/{notebook_path}"
        links["Binder"] = f"https://mybinder.org/v2/gh/{repository}/HEAD?labpath={page}.ipynb"
    buttons = [
        {"type": "link", "url": url, "text": text, "tooltip": text, "icon": "fas fa-code"}
        for text, url in links.items()
    ]
    group = {"type": "group", "icon": "fas fa-rocket", "label": "launch-buttons"}
    context["header_buttons"].insert(0, group | {"tooltip": "Open this page", "buttons": buttons})
