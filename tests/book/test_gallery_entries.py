"""The gallery's entries, which book/gallery_entries.py reads from the stored results."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from book import gallery, gallery_images
from book.gallery_entries import list_entries, serialize_entry
from optim_ref.experiments import showpieces, study
from optim_ref.experiments.study.records import TRIALS_FILE
from optim_ref.experiments.trainer import DIVERGED_LOSS

IMAGES_DIRECTORY = gallery.RESULTS_DIRECTORY / "images"


def write_task(directory, trials, **protocol):
    """Write `trials`, which are JSON rows, as a task with the stored task's other settings."""
    header = json.loads((IMAGES_DIRECTORY / TRIALS_FILE).read_text().partition("\n")[0])
    header["protocol"] |= {"search_trial_count": 0, "seed_count": 1} | protocol
    header["task"] |= {"data_name": "another data set"}
    directory.mkdir()
    (directory / TRIALS_FILE).write_text("".join(f"{json.dumps(x)}\n" for x in [header, *trials]))


def get_trial_row(name, lr, **changes):
    trial = study.load_results().get_final_trials(name)[0]
    return vars(trial) | {"lr": lr, "curvature": None} | changes


def test_every_stored_surface_has_an_entry():
    paths = [
        *gallery.RESULTS_DIRECTORY.glob("*/*.npz"),
        *showpieces.STORED_DIRECTORY.rglob("*.npz"),
    ]
    names = [x.parent.name if x.stem == "surface" else x.stem for x in paths]
    expected = [name for name in names if name != "examples" and not name.endswith(".weights")]
    entries = [entry for entry in gallery.load_entries().values() if entry.planes]
    assert sorted(entry.id.partition("/")[2] for entry in entries) == sorted(expected)


def test_entry_matches_the_stored_run():
    run = study.load_run("lion")
    data = json.loads(serialize_entry(gallery.load_entries()["images/lion"]))
    for name, plane in data["planes"].items():
        surface = getattr(run.landscapes, name)
        for key in "x", "y", "loss":
            np.testing.assert_allclose(plane[key], getattr(surface, key).ravel(), rtol=5e-4)
    assert data["planes"].keys() == {"principal", "random"}
    assert data["curves"][0]["validation"] == run.trials[0].validation_losses
    explained_fraction = sum(run.landscapes.explained_variance)
    assert f"explains {explained_fraction:.0%}" in "".join(data["planes"]["principal"]["sentences"])


def test_added_task_lists_finished_runs_and_reports_divergence(tmp_path):
    curves = {"step_counts": [0, 43], "gradient_counts": [0, 11008]}
    curves |= dict.fromkeys(["train_losses", "validation_losses"], (2.3, DIVERGED_LOSS))
    trials = [get_trial_row("adam", 0.01, seed=seed, device="Some GPU") for seed in (1, 2)]
    trials += [get_trial_row("sgd", 0.3, seed=1, **curves), get_trial_row("sgd", 0.3, seed=2)]
    write_task(tmp_path / "other", [*trials, get_trial_row("lion", 0.001)], seed_count=2)
    for name in "adam", "sgd":  # a diverged run's file is from an earlier trial
        shutil.copy(IMAGES_DIRECTORY / f"{name}.npz", tmp_path / "other")

    entries = {x.id: x for x in list_entries(tmp_path) if x.id.startswith("other/")}
    assert entries.keys() == {"other/adam", "other/sgd"}  # Lion lacks its second seed
    adam, sgd = entries["other/adam"], entries["other/sgd"]
    assert adam.planes and len(adam.trials) == 2 and "untuned" in adam.summary
    assert "another data set on a GPU (Some GPU)" in adam.sentences[0]
    assert "Fashion-MNIST" not in "".join(adam.sentences)
    assert not sgd.planes and "**SGD diverged** on seed 1, by step 43." in sgd.sentences
    assert [x["hasDiverged"] for x in json.loads(serialize_entry(sgd))["curves"]] == [True, False]

    gallery_images.write_sprite([adam, sgd], "principal", tmp_path / "sprite.webp")
    alpha = np.array(Image.open(tmp_path / "sprite.webp"))[..., 3]
    cells = np.hsplit(alpha, gallery_images.SPRITE_COLUMN_COUNT)
    assert [cell.any() for cell in cells[:3]] == [True, True, False]


def test_surface_of_another_trial_is_rejected(tmp_path):
    write_task(tmp_path / "other", [get_trial_row("adam", 0.01)])
    shutil.copy(IMAGES_DIRECTORY / "sgd.npz", tmp_path / "other" / "adam.npz")
    with pytest.raises(ValueError, match=r"adam\.npz is not from the trial with lr=0\.01"):
        list_entries(tmp_path)
