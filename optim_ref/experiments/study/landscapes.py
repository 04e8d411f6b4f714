"""A trained run's two loss surfaces and its curvature, and the file that stores them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from optim_ref import archive
from optim_ref.experiments.study.records import Curvature
from optim_ref.experiments.study.tasks import build_image_model
from optim_ref.experiments.tasks import Data, accuracy, build_seeded_model
from optim_ref.landscapes import planes
from optim_ref.landscapes.evaluate import landscape
from optim_ref.landscapes.hessian import Hessian
from optim_ref.landscapes.surface import CheckpointPath, Surface
from optim_ref.landscapes.weights import Direction

FORMAT_VERSION = 1
EXAMPLES_FILE = "examples.npz"
TRACE_SAMPLE_COUNT = 30
RANDOM_PLANE_SEED = 0


@dataclass(frozen=True, eq=False)
class RunLandscapes:
    """A trained model, with the loss on `data` over two planes through its weights."""

    model: nn.Module
    data: Data
    principal: Surface  # its one path is the training trajectory
    random: Surface
    explained_variance: tuple[float, ...]  # the trajectory's fraction along each principal axis

    def save(self, path: Path) -> None:
        """Store the weights and principal directions in float16, to which they are rounded."""
        ((label, trajectory),) = self.principal.paths.items()
        vectors = planes.snapshot(self.model), *self.principal.directions
        flat_vectors = torch.stack([parameters_to_vector(list(x.values())) for x in vectors])
        arrays: dict[str, Any] = {"vectors": flat_vectors.half().numpy()}
        arrays |= {f"trajectory/{name}": values for name, values in vars(trajectory).items()}
        metadata: dict[str, Any] = {"label": label, "explained_variance": self.explained_variance}
        for name, surface in ("principal", self.principal), ("random", self.random):
            values = np.stack([surface.loss, surface.metrics["accuracy"]]).astype(np.float32)
            arrays |= {f"{name}/x": surface.x, f"{name}/y": surface.y, f"{name}/values": values}
            metadata[name] = surface.about
        archive.write_archive(path, FORMAT_VERSION, arrays | {"metadata": json.dumps(metadata)})


def read_landscapes(path: Path, data: Data) -> RunLandscapes:
    """Read a file that `RunLandscapes.save` wrote. The random plane is drawn from its seed."""
    with archive.read_archive(path, FORMAT_VERSION, "a run's landscapes") as arrays:
        metadata = json.loads(arrays["metadata"].item())
        weights, *directions = map(_unflatten_vector, torch.tensor(arrays["vectors"]).float())
        model = build_rounded_model(weights)
        trajectory = CheckpointPath(
            *(arrays[f"trajectory/{x.name}"] for x in fields(CheckpointPath))
        )

        def read_surface(name: str, directions: Sequence[Direction], **paths: Any) -> Surface:
            x, y, (loss, metric) = (arrays[f"{name}/{key}"] for key in ("x", "y", "values"))
            metrics = {"accuracy": metric}
            return Surface(x, y, loss, tuple(directions), metrics, paths, (), metadata[name])

        return RunLandscapes(
            model,
            data,
            read_surface("principal", directions, **{metadata["label"]: trajectory}),
            read_surface("random", planes.random(model, seed=RANDOM_PLANE_SEED).directions),
            tuple(metadata["explained_variance"]),
        )


def _build_model() -> nn.Module:
    return build_seeded_model(build_image_model, 0).eval()


def _unflatten_vector(vector: Tensor) -> Direction:
    params = dict(_build_model().named_parameters())
    parts = vector.split([param.numel() for param in params.values()])
    return {name: part.view_as(params[name]) for name, part in zip(params, parts, strict=True)}


def _round_to_half(tensors: Direction) -> Direction:
    return {name: tensor.half().float() for name, tensor in tensors.items()}


def build_rounded_model(weights: Direction) -> nn.Module:
    """Build the image model on the CPU, with `weights` rounded to float16 as they are stored."""
    model = _build_model()
    model.load_state_dict(_round_to_half(weights))
    return model


def compute_curvature(weights: Direction, data: Data) -> Curvature:
    hessian = Hessian(build_rounded_model(weights), cross_entropy, data, device=data[0].device)
    values = hessian.top(tolerance=1e-3)[0], *hessian.trace(TRACE_SAMPLE_COUNT)
    return Curvature(*(float(f"{value:.5g}") for value in values))


def compute_landscapes(
    label: str, checkpoints: Sequence[Direction], data: Data, resolution: int
) -> RunLandscapes:
    """Rounding precedes evaluation, so that the stored vectors reproduce the surfaces."""
    model = build_rounded_model(checkpoints[-1])
    paths = {label: [*checkpoints[:-1], planes.snapshot(model)]}
    plane = planes.principal(model, paths)
    options: dict[str, Any] = {
        "device": data[0].device,
        "metrics": {"accuracy": accuracy},
        "progress": False,
    }
    directions = list(map(_round_to_half, plane.directions))
    principal = landscape(
        model, cross_entropy, data, resolution, plane.span, directions, paths=paths, **options
    )
    random = landscape(model, cross_entropy, data, resolution, seed=RANDOM_PLANE_SEED, **options)
    return RunLandscapes(model, data, principal, random, plane.values)
