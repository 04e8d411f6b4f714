"""The figures and the table that every algorithm's page draws from its stored run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from optim_ref import figures
from optim_ref.experiments.study import descriptions
from optim_ref.experiments.study.records import Results, Trial
from optim_ref.experiments.study.runs import StoredRun
from optim_ref.landscapes.surface import Surface

SURFACE_PANEL_SIZE = 4.6, 3.8  # in inches; wide enough for the 3-D view's label of the loss axis
LOSS_FLOOR = 0.1  # a colour scale reaches down to this loss at least, which keeps it logarithmic


def show_markdown(*sentences: str) -> None:
    """Show a paragraph of Markdown.

    Args:
        *sentences: The sentences to join. Empty ones are skipped.
    """
    from IPython.display import display

    display({"text/markdown": " ".join(filter(None, sentences))}, raw=True)


def _draw_surface(surface: Surface, alt: str, xlabel: str, ylabel: str) -> list[Axes]:
    losses = np.concatenate([surface.loss.ravel(), *(x.loss for x in surface.paths.values())])
    panels, limits = [], (min(LOSS_FLOOR, losses.min()), losses.max())
    for kind, name in ("contour", "Contours"), ("3d", "A 3-D view"):
        ax = figures.panel(f"{name} of {alt}", three_d=kind == "3d", xlabel=xlabel, ylabel=ylabel)
        ax.figure.set_size_inches(SURFACE_PANEL_SIZE)  # type: ignore[union-attr]
        panels.append(surface.plot(kind, ax, limits=limits))  # type: ignore[arg-type]
    return panels


def show_principal_plane(run: StoredRun, caption: str) -> None:
    """Show the training trajectory on its principal plane.

    Args:
        run: The result of `load_run`.
        caption: The caption's first paragraph, which is specific to `run`.
    """
    surface, (first, second) = run.landscapes.principal, run.landscapes.explained_variance
    trajectory = surface.paths[run.name]
    losses = trajectory.loss
    panels = _draw_surface(
        replace(surface, paths={run.title: trajectory}),
        f"the training loss on the principal plane of {run.title}'s trajectory, which descends "
        f"from a loss of {losses[0]:.2f} to {losses[-1]:.2f} at the origin.",
        f"component 1 ({first:.0%})",
        f"component 2 ({second:.0%})",
    )
    figures.show(
        *panels,
        caption=f"{caption}\n\nThe surface is the loss on {len(run.landscapes.data[0]):,} training "
        "images, over the plane through the final weights that lies nearest to the run's "
        f"{len(losses)} checkpoints. The trajectory is projected: a dot's colour, and its "
        "height in 3-D, give the checkpoint's own loss. Most runs "
        "[trace such an arc](../landscapes/paths.ipynb), so its shape is not informative. "
        f"{descriptions.describe_surface(surface)}",
    )


def show_random_plane(run: StoredRun) -> None:
    """Show the loss around the final weights, along two filter-normalised random directions.

    Args:
        run: The result of `load_run`.
    """
    surface = run.landscapes.random
    middle = len(surface.x) // 2
    centre = surface.loss[middle, middle]
    radii = np.hypot(*np.meshgrid(surface.x, np.asarray(surface.y)))
    radius = radii[surface.loss >= 2 * centre].min()
    panels = _draw_surface(
        surface,
        f"the training loss on a random plane through {run.title}'s final weights. It rises from "
        f"{centre:.2f} at the centre to at most {surface.loss.max():.0f}.",
        "random direction 1",
        "random direction 2",
    )
    figures.show(
        *panels,
        caption=f"**Around {run.title}'s final weights.** Along each of two "
        "[filter-normalised](../landscapes/normalisation.ipynb) random directions, a step of 1 "
        f"changes every filter by its own norm. The loss is {centre:.2f} at the centre, and first "
        f"doubles at a distance of {radius:.2f}. {descriptions.describe_surface(surface)}",
    )


def draw_curve(
    ax: Axes, results: Results, trials: Sequence[Trial], split: str, **style: Any
) -> None:
    """Draw the "train" or "validation" loss against epochs of gradients, with the seeds' range."""
    losses = np.array([getattr(trial, f"{split}_losses") for trial in trials])
    epochs = np.mean([trial.gradient_counts for trial in trials], 0) / results.task.split_sizes[0]
    (line,) = ax.plot(epochs, losses.mean(0), **style)
    ax.fill_between(epochs, losses.min(0), losses.max(0), color=line.get_color(), alpha=0.2, lw=0)
    name = "training" if split == "train" else split
    ax.set(xlabel="gradient evaluations, in epochs", ylabel=f"{name} loss", yscale="log")


def _join_seeds(values: Iterable[float], format_spec: str) -> str:
    return ", ".join(format(value, format_spec) for value in values)


def _format_column(run: StoredRun) -> list[str]:
    curvatures = [trial.curvature for trial in run.trials if trial.curvature]
    return [
        run.title,
        f"{run.lr:g}{'†' * run.results.is_at_search_boundary(run.name)}",
        _join_seeds((trial.test_accuracy for trial in run.trials), ".1%"),
        _join_seeds((x.top_eigenvalue for x in curvatures), ",.1f"),
        ", ".join(f"{x.trace:,.0f}\xa0±\xa0{x.trace_error:,.0f}" for x in curvatures),
    ]


def show_training(run: StoredRun, baseline: StoredRun) -> None:
    """Show both runs' loss curves, and a table of their accuracy and curvature.

    Args:
        run: The result of `load_run`.
        baseline: The run to compare it with.
    """
    runs, results, panels = (run, baseline), run.results, []
    costs = [x.trials[0].gradient_counts[-1] for x in runs]
    for split, name in ("train", "Training"), ("validation", "Validation"):
        final_losses = [
            np.mean([getattr(t, f"{split}_losses")[-1] for t in x.trials]) for x in runs
        ]
        ax = figures.panel(
            f"{name} loss against gradient evaluations. {run.title} ends at "
            f"{final_losses[0]:.2f}, and {baseline.title} at {final_losses[1]:.2f}."
        )
        for x, linestyle in (run, "-"), (baseline, "--"):
            style = {"label": x.title, "color": figures.colour(x.name), "linestyle": linestyle}
            draw_curve(ax, results, x.trials, split, **style)
        if max(costs) > 5 * min(costs):
            ax.set_xscale("log", nonpositive="mask")
        panels.append(ax)
    sentences = [
        f"**{run.title} compared with {baseline.title}.**",
        descriptions.describe_task(results, [run.name, baseline.name]),
        descriptions.describe_training(run),
        descriptions.describe_tuning(results),
        "The bands span the seeds." * (len(run.trials) > 1),
        descriptions.DATA_CREDIT,
    ]
    figures.show(*panels, caption=" ".join(filter(None, sentences)))
    row_names = ["Optimizer", "Learning rate", "Test accuracy", "Top eigenvalue", "Trace"]
    header, *rows = zip(row_names, *map(_format_column, runs), strict=True)
    figures.table(header, rows)
    show_markdown(
        "Each cell lists the seeds in order." * (len(run.trials) > 1),
        "† At the search boundary." * any(results.is_at_search_boundary(x.name) for x in runs),
        "The eigenvalue and the trace are the Hessian's, at the final weights.",
        descriptions.describe_sharpness(run, baseline),
        "Both measures [depend on the weights' scale](../landscapes/sharpness.ipynb), so neither "
        "predicts the test accuracy by itself.",
    )
