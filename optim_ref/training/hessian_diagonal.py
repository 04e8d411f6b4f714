"""Two estimates of the Hessian's diagonal, for `optimizer.step(curvature=...)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Estimate = Callable[[Sequence[Tensor]], Sequence[Tensor]]


def hutchinson(loss: Callable[[], Tensor]) -> Estimate:
    """Return the unbiased estimator z ⊙ Hz, for random signs z.

    Args:
        loss: Returns the loss on the current batch, without calling `backward`.
    """

    def estimate_diagonal(params: Sequence[Tensor]) -> list[Tensor]:
        with sdpa_kernel(SDPBackend.MATH):  # the fused attention kernels have no double backward
            gradients = torch.autograd.grad(
                loss(), params, create_graph=True, materialize_grads=True
            )
        signs = [2 * torch.randint_like(p, 2) - 1 for p in params]
        derivative = sum(
            ((g * z).sum() for g, z in zip(gradients, signs, strict=True)), torch.zeros(())
        )
        if not derivative.requires_grad:  # a linear loss
            return [torch.zeros_like(p) for p in params]
        products = torch.autograd.grad(derivative, params, materialize_grads=True)
        return [z * product for z, product in zip(signs, products, strict=True)]

    return estimate_diagonal


def gauss_newton(logits: Callable[[], Tensor]) -> Estimate:
    """Return the Gauss-Newton-Bartlett estimator for a mean cross-entropy. It is never negative.

    Args:
        logits: Returns the model's output, with the classes on the last axis.
    """

    def estimate_diagonal(params: Sequence[Tensor]) -> list[Tensor]:
        output = logits()
        output = output.reshape(-1, output.shape[-1])
        labels = (output.detach() - torch.empty_like(output).exponential_().log()).argmax(-1)
        loss = torch.nn.functional.cross_entropy(output, labels)
        return [
            len(output) * g**2 for g in torch.autograd.grad(loss, params, materialize_grads=True)
        ]

    return estimate_diagonal
