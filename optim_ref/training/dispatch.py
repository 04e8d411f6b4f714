"""Assign each parameter to an executor, and run one step."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from optim_ref.training.closures import Oracles
from optim_ref.training.executors.batched import compute_steps
from optim_ref.training.executors.capturable import CapturableUpdate, advance_device_step_count
from optim_ref.training.executors.coroutine import CoroutineExecutor
from optim_ref.training.executors.fused import BatchCache, FusedBatch, get_batch_key, should_fuse
from optim_ref.training.executors.single_tensor import ParameterUpdate
from optim_ref.training.executors.sparse import SparseUpdate
from optim_ref.training.plans import Plans
from optim_ref.training.state import STEP_KEY, OptimizerState, StepResult


class StepContext(NamedTuple):
    title: str  # of the algorithm, for error messages
    compile: bool
    oracles: Oracles


def run_step(
    plans: Plans, state: OptimizerState, context: StepContext, cache: BatchCache | None = None
) -> None:
    """Update the parameters and `state`. Everything that can reject the step precedes any write.

    Args:
        plans: Each parameter with its plan.
        state: The optimizer's state.
        context: The step's arguments.
        cache: The fused batches of the last step, which this step's replace.
    """
    is_coroutine = any(plan.function.is_coroutine for _, plan in plans)
    batches = cache.restore_batches(plans, state) if cache and not is_coroutine else []
    if sum(len(batch.indices) for batch in batches) < len(plans):
        batches += _step_other_parameters(plans, batches, state, context, is_coroutine)
    for batch in batches:
        batch.step(state)
    if cache:
        cache.store_batches(batches)


def _step_other_parameters(
    plans: Plans,
    cached_batches: Sequence[FusedBatch],
    state: OptimizerState,
    context: StepContext,
    is_coroutine: bool,
) -> list[FusedBatch]:
    """Step the parameters that cannot be fused, and return new batches of those that can."""
    cached_indices = {index for batch in cached_batches for index in batch.indices}
    indices = [index for index in range(len(plans)) if index not in cached_indices]
    batches, updates, plans_without_grad = _partition_parameters(
        plans, indices, state, context, not is_coroutine
    )
    results: Iterable[tuple[ParameterUpdate, StepResult]] = compute_steps(updates)
    if is_coroutine:
        executor = CoroutineExecutor(updates, [param for param, _ in plans], *context.oracles)
        results = zip(updates, executor.compute_steps(), strict=True)
    for update, (theta, new_state) in results:
        update.commit(state[update.param], theta, new_state)
    for param, plan in plans_without_grad:
        if plan.function.is_branchless:
            advance_device_step_count(state[param], param)
        else:
            state[param][STEP_KEY] = state[param].get(STEP_KEY, 0) + 1
    return batches


def _partition_parameters(
    plans: Plans,
    indices: Iterable[int],
    state: OptimizerState,
    context: StepContext,
    can_fuse: bool,
) -> tuple[list[FusedBatch], list[ParameterUpdate], Plans]:
    """Return the fused batches, the separate updates, and the parameters that only count a step.

    A parameter with no gradient is skipped, except that a model reduction takes it as zero.
    """
    can_fuse = can_fuse and (context.compile or should_fuse([param for param, _ in plans]))
    batches: dict[Hashable, FusedBatch] = {}
    updates: list[ParameterUpdate] = []
    plans_without_grad = []
    for index in indices:
        param, plan = plans[index]
        grad, stored_state = param.grad, state.get(param, {})
        if grad is None and not (plan.function.rule.uses_model_reduction and param.requires_grad):
            if plan.variant.shared_counter:
                plans_without_grad.append((param, plan))
        elif can_fuse and (key := get_batch_key(param, stored_state, plan)):
            batch = batches.get(key) or batches.setdefault(key, FusedBatch(plan))
            batch.indices.append(index)
            batch.params.append(param)
        elif param.is_complex():
            raise TypeError("complex parameters are not supported; use torch.view_as_real")
        elif grad is not None and grad.is_sparse and plan.variant.sparse != "dense":
            updates.append(SparseUpdate(param, stored_state, plan, context.title))
        elif param.numel():
            update_type = CapturableUpdate if plan.function.is_branchless else ParameterUpdate
            updates.append(update_type(param, stored_state, plan))
    return list(batches.values()), updates, plans_without_grad
