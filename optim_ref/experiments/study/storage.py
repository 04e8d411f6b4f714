"""Locate the stored results, in a local directory or on the book's site."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from optim_ref.experiments.study.records import TRIALS_FILE

LOCATION_VARIABLE = "OPTIM_REF_RESULTS"  # a directory, or a URL
MANIFEST_PATH = Path(__file__).parent.parent / "stored" / "results.sha256"


def get_location() -> str:
    """Return $OPTIM_REF_RESULTS, or the nearest `results` above the notebook or the package."""
    if location := os.environ.get(LOCATION_VARIABLE):
        return location
    for directory in Path.cwd(), *Path.cwd().parents, Path(__file__).parents[3]:
        if (directory / "results" / "images" / TRIALS_FILE).exists():
            return str(directory / "results")
    raise FileNotFoundError(
        f"the stored results are not part of the package; set {LOCATION_VARIABLE} to the book's "
        f"address followed by results/, as in %env {LOCATION_VARIABLE}=http://localhost:8000/results/"
    )


def fetch_file(name: str) -> Path:
    """Return the local path of `name`, such as "images/adam.npz". Verify and cache a download."""
    location = get_location()
    if not location.startswith(("http://", "https://")):
        return Path(location, name)
    import pooch

    digests = dict(line.split()[::-1] for line in MANIFEST_PATH.read_text().splitlines())
    if name not in digests:
        raise FileNotFoundError(f"this release of optim_ref has no stored result {name!r}")
    pooch.get_logger().setLevel("WARNING")  # nbval compares a cell's stderr too
    url, cache_directory = f"{location.rstrip('/')}/{name}", pooch.os_cache("optim_ref") / "results"
    try:
        return Path(pooch.retrieve(url, digests[name], name.replace("/", "-"), cache_directory))
    except ValueError as error:
        raise ValueError(
            f"{url} does not have the SHA-256 hash that the installed optim_ref expects; "
            "reinstall the package from the same site"
        ) from error


def format_manifest(directory: Path) -> str:
    """Format a line for each result in `directory`, in the format of `sha256sum`."""
    paths = sorted(path for path in directory.glob("*/*") if path.suffix in (".npz", ".jsonl"))
    return "".join(
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.parent.name}/{path.name}\n"
        for path in paths
    )
