"""The study's stored results are complete, reproducible, small, and verified when downloaded."""

import shutil

import numpy as np
import pytest
import torch
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from optim_ref.catalogue import papers
from optim_ref.experiments import study
from optim_ref.experiments.study import protocol, storage
from tests.support.http_server import serve_directory
from tests.support.tools import ROOT

RESULTS_DIRECTORY = ROOT / "results"


@pytest.fixture
def served_directory(tmp_path, monkeypatch):
    """A copy of Adam's files on a local server, with an empty download cache."""
    pooch = pytest.importorskip("pooch")
    directory = tmp_path / "site" / "images"
    directory.mkdir(parents=True)
    for name in "trials.jsonl", "examples.npz", "adam.npz":
        shutil.copy(RESULTS_DIRECTORY / "images" / name, directory)
    with serve_directory(directory.parent) as url:
        monkeypatch.setenv(storage.LOCATION_VARIABLE, url)
        monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
        yield directory


def test_results_are_under_size_limit_and_match_manifest():
    assert sum(path.stat().st_size for path in RESULTS_DIRECTORY.rglob("*")) < 25_000_000
    expected = storage.format_manifest(RESULTS_DIRECTORY)
    assert storage.MANIFEST_PATH.read_text() == expected, "run `make refresh`"


def test_results_cover_a_complete_preset():
    images = study.load_results("images")
    (preset,) = (preset for preset in protocol.PRESETS.values() if preset[0] == images.protocol)
    for expected in preset:
        results = study.load_results(expected.task)
        assert results.protocol == expected
        for label in protocol.get_configurations(expected):
            assert len(results.get_final_trials(label)) == expected.seed_count


@pytest.mark.parametrize("name", papers())
def test_stored_surface_matches_forward_pass(name):
    """Compare one interior point of each plane with a direct forward pass."""
    run, generator = study.load_run(name), np.random.default_rng(list(name.encode()))
    model, (inputs, targets) = run.landscapes.model, run.landscapes.data
    for surface in run.landscapes.principal, run.landscapes.random:
        assert surface.about["method"] == "replay"
        row, column = generator.integers(1, len(surface.x) - 1, size=2)
        x, y, (first, second) = surface.x[column], surface.y[row], surface.directions
        weights = {key: w + x * first[key] + y * second[key] for key, w in run.weights.items()}
        with torch.no_grad():
            loss = cross_entropy(functional_call(model, weights, inputs), targets)
        assert surface.loss[row, column] == pytest.approx(loss.item(), rel=1e-4)
    # The surfaces, the record and the seed's initial weights all belong to one run
    trajectory = run.landscapes.principal.paths[name]
    assert trajectory.loss[:-1] == pytest.approx(run.trials[0].train_losses[:-1], rel=1e-3)
    assert run.distances_to_end[0] == pytest.approx(run.distance, rel=1e-4)


def test_download_is_cached(served_directory):
    expected = study.load_run("adam").landscapes.principal.loss
    shutil.rmtree(served_directory)
    np.testing.assert_array_equal(study.load_run("adam").landscapes.principal.loss, expected)


def test_download_with_wrong_hash_is_rejected(served_directory, tmp_path):
    shutil.copy(RESULTS_DIRECTORY / "images" / "sgd.npz", served_directory / "adam.npz")
    with pytest.raises(ValueError, match=r"adam\.npz does not have the SHA-256 hash"):
        study.load_run("adam")
    assert not list((tmp_path / "cache").rglob("*adam*"))


def test_landscapes_of_another_run_are_rejected(served_directory, monkeypatch):
    monkeypatch.setenv(storage.LOCATION_VARIABLE, str(served_directory.parent))
    shutil.copy(RESULTS_DIRECTORY / "images" / "sgd.npz", served_directory / "adam.npz")
    with pytest.raises(ValueError, match=r"adam\.npz is not from the trial with lr="):
        study.load_run("adam")


def test_missing_results_error_names_environment_variable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(storage, "__file__", str(tmp_path / "a" / "b" / "c" / "storage.py"))
    with pytest.raises(FileNotFoundError, match="set OPTIM_REF_RESULTS"):
        study.load_results()


def test_dialect_has_no_stored_run():
    with pytest.raises(ValueError, match=r"no finished run of 'torch\.Adam'"):
        study.load_run("torch.Adam")
