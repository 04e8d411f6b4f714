"""A forward and backward pass as one CUDA graph, since launches dominate a small model's time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from optim_ref.torch_utils.buffers import preserve_buffers
from optim_ref.torch_utils.compat import get_foreach_function


def capture_backward(
    run_backward: Callable[..., Tensor], params: Sequence[Tensor], *batch: Tensor
) -> Callable[..., Tensor]:
    """Return the equivalent of `run_backward` for batches with the shapes of `batch`.

    `run_backward(*batch)` must replace the `.grad` of each of `params`, and return the loss.
    The tensors must be on the current CUDA device.
    """
    static_batch = [tensor.clone() for tensor in batch]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    # Warm up, because CUDA libraries cannot initialize during the capture
    with torch.cuda.stream(stream), preserve_buffers():
        run_backward(*static_batch)
    with torch.cuda.graph(graph, stream=stream):
        static_loss = run_backward(*static_batch)
    static_gradients = {param: param.grad for param in params if param.grad is not None}
    static_outputs = [static_loss, *static_gradients.values()]

    def replay_graph(*batch: Tensor) -> Tensor:
        for static_tensor, tensor in zip(static_batch, batch, strict=True):
            static_tensor.copy_(tensor)
        graph.replay()
        # Copy the outputs: a rule may hold one gradient while the next replay computes another
        loss, *gradients = get_foreach_function("mul")(static_outputs, 1.0)
        for param, gradient in zip(static_gradients, gradients, strict=True):
            param.grad = gradient
        return loss

    return replay_graph
