"""The gallery's entries: every stored run and network landscape, with its description."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from markdown_it import MarkdownIt

from optim_ref import archive
from optim_ref.catalogue import get, papers
from optim_ref.experiments import showpieces
from optim_ref.experiments.study import Results, StoredRun, Trial, descriptions, landscapes
from optim_ref.experiments.study.protocol import get_configurations
from optim_ref.experiments.study.records import TRIALS_FILE, read_results
from optim_ref.experiments.trainer import DIVERGED_LOSS
from optim_ref.landscapes.surface import CheckpointPath, Surface, load_surface
from optim_ref.plot_style import PALETTE, colour, fill_colours

PLANE_DESCRIPTIONS = {
    "principal": "A principal plane passes through a run's final weights, and lies nearest to its "
    "checkpoints, so each run has its own. **The trajectory is a projection**: a dot's colour "
    "gives the checkpoint's own loss, which differs from the plane's. Most runs "
    "[trace such an arc](../notebooks/landscapes/paths.html), so its shape is not informative.",
    "random": "A random plane passes through the final weights, along two "
    "[filter-normalised](../notebooks/landscapes/normalisation.html) random directions: a step of "
    "1 changes every filter by its own norm. It is one slice, and its width "
    "[does not predict the test loss](../notebooks/landscapes/sharpness.html) by itself.",
}
RANDOM_LABELS = ("random direction 1", "random direction 2")
# The module `lora` has this path too, but takes seconds to import
ADAPTER_SURFACE_PATH = showpieces.STORED_DIRECTORY / "distilgpt2-lora" / "surface.npz"
_MARKDOWN = MarkdownIt()


class Plane(NamedTuple):
    surface: Surface
    sentences: list[str]  # Markdown


@dataclass(frozen=True, eq=False)
class Entry:
    """A trained network that a reader can pick."""

    id: str  # links store it
    title: str
    section: str
    family: str
    page: str  # the docname of the page that discusses it
    task: str  # losses are comparable if this is equal
    summary: str
    sentences: list[str]  # Markdown
    planes: dict[str, Plane]  # by a key of PLANE_DESCRIPTIONS
    colour: str = PALETTE["grey"]
    trials: Sequence[Trial] = ()  # one for each seed; the planes are the first one's
    training_example_count: int = 0
    thumbnail_scale: str = "log"  # or "linear"


def has_diverged(trial: Trial) -> bool:
    return trial.validation_loss >= DIVERGED_LOSS


def render_markdown(text: str) -> str:
    return _MARKDOWN.renderInline(text)


def _describe_plane(name: str, surface: Surface, *sentences: str) -> Plane:
    details = [descriptions.describe_surface(surface)]
    if not surface.exact_mask.all():
        details.append(
            f"Only {surface.exact_mask.sum():,} of them are exact; the rest are interpolated, with "
            f"an estimated error of {100 * surface.error_estimate:.2g}% of the range."
        )
    return Plane(surface, [PLANE_DESCRIPTIONS[name], *sentences, *details])


def _read_planes(path: Path, run: StoredRun) -> dict[str, Plane]:
    """Read the surfaces alone. `read_landscapes` also rebuilds the network, of one task only."""
    trial = run.trials[0]
    with archive.read_archive(path, landscapes.FORMAT_VERSION, "a run's landscapes") as arrays:
        metadata = json.loads(arrays["metadata"].item())
        fractions = metadata["explained_variance"]
        trajectory = CheckpointPath(
            *(arrays[f"trajectory/{x.name}"] for x in fields(CheckpointPath))
        )

        def read_surface(name: str, labels: Sequence[str], **paths: CheckpointPath) -> Surface:
            x, y, (loss, _) = (arrays[f"{name}/{key}"] for key in ("x", "y", "values"))
            return Surface(x, y, loss, (), {}, paths, tuple(labels), metadata[name])

        labels = [f"component {i} ({fraction:.0%})" for i, fraction in enumerate(fractions, 1)]
        principal = read_surface("principal", labels, **{run.name: trajectory})
        random = read_surface("random", RANDOM_LABELS)
    if not np.isclose(trajectory.loss[1], trial.train_losses[1], rtol=1e-3):
        raise ValueError(f"{path} is not from the trial with lr={trial.lr:g}")
    examples = (
        f"The surface is the loss of seed {trial.seed} on "
        f"{run.results.protocol.landscape_example_count:,} training examples."
    )
    variance = (
        f"{run.title}'s plane explains {sum(fractions):.0%} of the variance of its "
        f"{len(trajectory.loss)} checkpoints about the final weights."
    )
    return {
        "principal": _describe_plane("principal", principal, variance, examples),
        "random": _describe_plane("random", random, examples),
    }


def _summarize_run(run: StoredRun) -> str:
    tuning = "tuned" if run.results.is_tuned else "untuned"
    if run.results.is_at_search_boundary(run.name):
        tuning += ", at the search boundary"
    outcomes = (
        "none (diverged)" if has_diverged(x) else f"{x.test_accuracy:.1%}" for x in run.trials
    )
    return f"Learning rate {run.lr:g} ({tuning}); test accuracy {', '.join(outcomes)}"


def _build_run_entry(directory: Path, results: Results, name: str) -> Entry:
    trials = results.get_final_trials(name)
    run = StoredRun(name, results, trials, cast(Any, None))  # no description reads `landscapes`
    path, task = directory / f"{name}.npz", results.task
    has_surfaces = path.exists() and not has_diverged(trials[0])
    sentences = [
        descriptions.describe_task(results, [name]),
        descriptions.DATA_CREDIT * (task.data_name in descriptions.DATA_CREDIT),
        descriptions.describe_tuning(results),
        "There is one seed." if len(trials) == 1 else "The later seeds' curves are fainter.",
        descriptions.describe_training(run),
        *(
            f"**{run.title} diverged** on seed {trial.seed}, by step {trial.step_counts[-1]:,}."
            for trial in filter(has_diverged, trials)
        ),
    ]
    return Entry(
        id=f"{directory.name}/{name}",
        title=run.title,
        section=f"Optimizers on {task.data_name}",
        family=get(name).definition.family,
        page=f"notebooks/algorithms/{name}",
        task=directory.name,
        summary=_summarize_run(run),
        sentences=list(filter(None, sentences)),
        planes=_read_planes(path, run) if has_surfaces else {},
        colour=colour(name),
        trials=trials,
        training_example_count=task.split_sizes[0],
    )


def _list_run_entries(directory: Path) -> list[Entry]:
    """List the finished runs of the task in `directory`, by family."""
    results = read_results(directory / TRIALS_FILE)
    names = get_configurations(results.protocol).keys() & papers()
    finished_names = (name for name in names if not results.get_pending_keys(name))
    entries = (_build_run_entry(directory, results, name) for name in finished_names)
    return sorted(entries, key=lambda entry: (entry.family, entry.title.lower()))


def _build_network_entry(path: Path, description: str, **attributes: Any) -> Entry:
    """Build the entry of a network that has a random plane and no recorded training."""
    surface = load_surface(path)
    parameter_count = sum(tensor.numel() for tensor in surface.directions[0].values())
    return Entry(
        section="Other networks",
        summary=f"{parameter_count:,} trained parameters",
        sentences=[description, "There is one seed, and no training curve is stored."],
        planes={"random": _describe_plane("random", surface)},
        thumbnail_scale="linear",
        **attributes,
    )


def _list_network_entries() -> Iterator[Entry]:
    for name in showpieces.NAMES:
        architecture, depth = name.split("-")
        yield _build_network_entry(
            showpieces.STORED_DIRECTORY / f"{name}.npz",
            f"A convolutional network, {showpieces.WIDTH} channels wide, trained for "
            f"{showpieces.EPOCHS} epochs by SGD with Nesterov's momentum on "
            f"{showpieces.EXAMPLE_COUNT} of scikit-learn's digits, at one learning rate for every "
            "architecture. The surface is the loss on those examples.",
            id=f"digits/{name}",
            title=f"{architecture.capitalize()}, {depth} layers",
            family="Skip connections",
            page="notebooks/landscapes/skip_connections",
            task="digits",
        )
    yield _build_network_entry(
        ADAPTER_SURFACE_PATH,
        "A LoRA adapter of the pretrained DistilGPT2, fine-tuned by Adam on seven lines of text. "
        "The surface is the loss on that text, and only the adapter's weights move.",
        id="pretrained/distilgpt2-lora",
        title="DistilGPT2 adapter",
        family="Fine-tuning",
        page="notebooks/landscapes/your_model",
        task="distilgpt2-lora",
    )


def list_entries(results_directory: Path) -> list[Entry]:
    """List the runs of every task in `results_directory`, and then the package's networks."""
    paths = sorted(results_directory.glob(f"*/{TRIALS_FILE}"))
    return [
        *(x for path in paths for x in _list_run_entries(path.parent)),
        *_list_network_entries(),
    ]


def _round_values(values: Any) -> list[float | None]:
    """Flatten `values` and round to four significant digits. A non-finite value becomes None."""
    array = np.ma.masked_invalid(np.ravel(values))
    return [value and float(f"{value:.4g}") for value in array.tolist()]


def _serialize_plane(plane: Plane) -> dict[str, Any]:
    surface = plane.surface
    trajectories = [
        {
            "x": _round_values(path.points[:, 0]),
            "y": _round_values(path.points[:, 1]),
            "loss": _round_values(path.loss),
            "planeLoss": _round_values(path.plane_loss),
        }
        for path in surface.paths.values()
    ]
    return {
        "x": _round_values(surface.x),
        "y": _round_values(surface.y),
        "loss": _round_values(surface.loss),
        "interpolatedIndices": np.flatnonzero(~surface.exact_mask).tolist(),
        "labels": surface.labels or RANDOM_LABELS,
        "trajectory": next(iter(trajectories), None),
        "sentences": list(map(render_markdown, plane.sentences)),
    }


def serialize_entry(entry: Entry) -> str:
    """Return the JSON of a `GalleryEntry`, which gallery_scripts/types.d.ts declares."""
    curves = [
        {
            "steps": trial.step_counts,
            "epochs": _round_values(np.divide(trial.gradient_counts, entry.training_example_count)),
            "training": trial.train_losses,
            "validation": trial.validation_losses,
            "hasDiverged": has_diverged(trial),
        }
        for trial in entry.trials
    ]
    data = {
        "id": entry.id,
        "title": entry.title,
        "url": f"../{entry.page}.html",
        "task": entry.task,
        "summary": entry.summary,
        "sentences": list(map(render_markdown, entry.sentences)),
        "colours": fill_colours([entry.colour, None]),
        "planes": {name: _serialize_plane(plane) for name, plane in entry.planes.items()},
        "curves": curves,
    }
    return json.dumps(data, separators=(",", ":"), allow_nan=False)
