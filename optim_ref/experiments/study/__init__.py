"""Optimizers tuned on Fashion-MNIST and on a byte-level transformer, with their loss landscapes."""

from optim_ref.experiments.study.display import (
    show_markdown,
    show_principal_plane,
    show_random_plane,
    show_training,
)
from optim_ref.experiments.study.ranking import show_ranking, show_results_table, show_tuned_table
from optim_ref.experiments.study.records import Results, Trial
from optim_ref.experiments.study.runs import StoredRun, get_short_title, load_results, load_run

__all__ = [
    "Results",
    "StoredRun",
    "Trial",
    "get_short_title",
    "load_results",
    "load_run",
    "show_markdown",
    "show_principal_plane",
    "show_random_plane",
    "show_ranking",
    "show_results_table",
    "show_training",
    "show_tuned_table",
]
