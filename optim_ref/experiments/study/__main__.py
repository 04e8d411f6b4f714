"""Tune and train the optimizers, and compute their landscapes. Finished trials are reused."""

from __future__ import annotations

import argparse
import math
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from optim_ref.catalogue import papers
from optim_ref.experiments.study.protocol import PRESETS, get_configurations
from optim_ref.experiments.study.runner import Job, prepare_results, run_job
from optim_ref.experiments.study.tasks import FASHION_MNIST_DIRECTORY
from optim_ref.torch_utils.devices import resolve_device

MAX_DEFAULT_WORKERS = 8


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m optim_ref.experiments.study", description=__doc__)
    add_option = parser.add_argument
    add_option("--output", type=Path, default=Path("results"), help="default: %(default)s")
    add_option(
        "--data",
        type=Path,
        default=FASHION_MNIST_DIRECTORY,
        help="the directory of Fashion-MNIST's four .gz files (default: %(default)s)",
    )
    add_option("--preset", choices=PRESETS, default="full", help="reduced is untuned, for a CPU")
    add_option("--tasks", nargs="+", choices=("images", "text"), help="default: all of the preset")
    add_option("--algorithms", nargs="+", choices=papers(), metavar="NAME", help="default: all")
    add_option("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add_option("--workers", type=int, default=min(os.cpu_count() or 1, MAX_DEFAULT_WORKERS))
    add_option("--timeout", type=float, default=math.inf, help="stop after this many seconds")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 if every requested trial is finished, and 1 otherwise."""
    parser = build_parser()
    arguments = parser.parse_args(argv)
    for name in "workers", "timeout":
        if not getattr(arguments, name) > 0:
            parser.error(f"--{name} must be positive, got {getattr(arguments, name)}")
    deadline = time.monotonic() + arguments.timeout
    labels = {
        protocol: [
            label
            for label, configuration in get_configurations(protocol).items()
            if configuration.algorithm in (arguments.algorithms or papers())
        ]
        for protocol in PRESETS[arguments.preset]
        if protocol.task in (arguments.tasks or [protocol.task])
    }
    if not any(labels.values()):
        parser.error(f"--tasks and --algorithms select nothing in the {arguments.preset} preset")
    try:
        device = resolve_device(arguments.device)
        jobs = [
            Job(protocol, arguments.data, device, arguments.output / protocol.task)
            for protocol in labels
            if labels[protocol]
        ]
        results = {job: prepare_results(job) for job in jobs}
    except (OSError, ValueError) as error:
        parser.error(str(error))
    unfinished = [
        f"{job.protocol.task} {label}"
        for job in jobs
        for label in run_job(job, results[job], labels[job.protocol], arguments.workers, deadline)
    ]
    if unfinished:
        print(f"Unfinished: {', '.join(unfinished)}. Run the same command again to resume.")
    else:
        print(f"Every requested trial is in {arguments.output}.")
    return int(bool(unfinished))


if __name__ == "__main__":
    sys.exit(main())
