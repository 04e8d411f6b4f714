"""A book that is built with `repository.url` set: its launch buttons and its downloads."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
import yaml

from optim_ref.experiments.study.storage import MANIFEST_PATH, format_manifest
from tests.support.http_server import serve_directory
from tests.support.tools import HANG_TIMEOUT, ROOT, find_program

pytestmark = pytest.mark.slow

REPOSITORY = "owner/name"
DOCNAME = "notebooks/algorithms/sgd"
WORKFLOW_JOBS = yaml.safe_load((ROOT / ".github/workflows/publish.yml").read_text())["jobs"]


@pytest.fixture(scope="module")
def site(pages, tmp_path_factory):
    """A book with the page DOCNAME. The directory that the workflow uploads is served at `url`."""
    directory = tmp_path_factory.mktemp("book")
    upload_path = WORKFLOW_JOBS["test"]["steps"][-1]["with"]["path"]
    with serve_directory(directory) as server_url:
        url = f"{server_url}{upload_path}/"
        config = yaml.safe_load((ROOT / "_config.yml").read_text())
        config["repository"]["url"] = f"https://github.com/{REPOSITORY}"
        config["html"]["baseurl"] = url
        config["bibtex_bibfiles"] = [str(ROOT / path) for path in config["bibtex_bibfiles"]]
        config["sphinx"]["local_extensions"]["book.extension"] = str(ROOT)
        config["sphinx"]["config"]["html_static_path"] = [str(ROOT / "book/static")]
        (directory / "_config.yml").write_text(yaml.safe_dump(config))
        (directory / "_toc.yml").write_text(f"format: jb-book\nroot: {DOCNAME}")
        (directory / DOCNAME).parent.mkdir(parents=True)
        shutil.copy(ROOT / f"{DOCNAME}.ipynb", directory / f"{DOCNAME}.ipynb")
        command = [Path(sys.executable).with_name("jupyter-book"), "build", "--quiet", directory]
        subprocess.run(command, check=True)
        yield SimpleNamespace(url=url, directory=directory / upload_path)


def run_colab_job(site_directory, tmp_path):
    """Run the workflow's script that pushes the site, and return the local stand-in for GitHub."""
    remote, workspace = tmp_path / "remote.git", tmp_path / "workspace"
    subprocess.run([find_program("git"), "init", "--quiet", "--bare", remote], check=True)
    with tarfile.open(tmp_path / "artifact.tar", "w") as archive:
        archive.add(site_directory, ".")
    workspace.mkdir()
    environment = os.environ | {
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_REPOSITORY": REPOSITORY,
        "TOKEN": "token",
        "GIT_ALLOW_PROTOCOL": "file",
        "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"),
    }
    (tmp_path / "gitconfig").write_text(
        f'[url "{remote}"]\ninsteadOf = https://x-access-token:token@github.com/{REPOSITORY}\n'
        "[core]\ncompression = 0\n[pack]\nwindow = 0\n"
    )
    script = WORKFLOW_JOBS["colab"]["steps"][-1]["run"]
    subprocess.run(["bash", "-ec", script], cwd=workspace, env=environment, check=True)
    return remote


def test_launch_buttons_link_to_published_files(site, open_page, tmp_path):
    page = open_page(f"{site.url}{DOCNAME}.html")
    page.get_by_role("button", name="Open this page").click()
    source, colab, binder = (
        page.get_by_role("link", name=name).first.get_attribute("href")
        for name in ("Source", "Colab", "Binder")
    )
    assert source == f"https://github.com/{REPOSITORY}/blob/HEAD/{DOCNAME}.ipynb"
    assert binder == f"https://mybinder.org/v2/gh/{REPOSITORY}/HEAD?labpath={DOCNAME}.ipynb"
    colab_prefix = f"https://colab.research.google.com/github/{REPOSITORY}/blob/"
    branch, path = colab.removeprefix(colab_prefix).split("/", 1)
    remote = run_colab_job(site.directory, tmp_path)
    text = subprocess.check_output(["git", "show", f"{branch}:{path}"], cwd=remote, text=True)
    install_cell, title_cell, *_ = nbformat.reads(text, 4).cells
    assert f'%pip install --quiet "optim_ref[notebooks] @ {site.url}wheels/' in install_cell.source
    assert title_cell == nbformat.read(ROOT / f"{DOCNAME}.ipynb", 4).cells[0]


def test_published_results_match_the_manifest(site):
    assert format_manifest(site.directory / "results") == MANIFEST_PATH.read_text()


def create_environment(directory):
    """Create a virtual environment that sees every installed package but optim_ref."""
    venv.create(directory, symlinks=True)
    dependencies = directory / "dependencies"
    dependencies.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "optim_ref" not in path.name:
            (dependencies / path.name).symlink_to(path)
    site_packages = Path(sysconfig.get_path("purelib", vars={"base": directory}))
    (site_packages / "dependencies.pth").write_text(str(dependencies))
    return directory / "bin" / "python", site_packages


def list_alt_texts(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return [x.metadata["image/png"]["alt"] for x in outputs if "image/png" in x.get("data", {})]


def test_downloaded_notebook_runs_in_a_fresh_environment(site, open_page, tmp_path):
    page = open_page(f"{site.url}{DOCNAME}.html")
    page.get_by_role("button", name="Download this page").click()
    with page.expect_download() as download:
        page.get_by_role("link", name=".ipynb").click()
    notebook_path = tmp_path / download.value.suggested_filename
    download.value.save_as(notebook_path)
    expected_alt_texts = list_alt_texts(nbformat.read(notebook_path, 4))

    python, site_packages = create_environment(tmp_path / "venv")
    environment = {"PATH": os.defpath, "HOME": str(tmp_path), "OMP_NUM_THREADS": "1"}
    environment["PIP_NO_INDEX"] = "1"
    command = [python, "-m", "nbconvert", "--execute", "--inplace", notebook_path]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=HANG_TIMEOUT)

    notebook = nbformat.read(notebook_path, 4)
    assert (site_packages / "optim_ref").is_dir()
    assert list(tmp_path.glob("**/optim_ref/results/images-sgd.npz"))
    assert list_alt_texts(notebook) == expected_alt_texts != []
    assert "<optim-figure" in nbformat.writes(notebook)
