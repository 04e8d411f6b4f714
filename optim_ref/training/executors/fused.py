"""Step many tensors of an elementwise rule together, in place.

On a CPU the rule may also have sums over each tensor.

A backend is a module with two functions:

- `supports_parameter(param, grad)` returns whether it accepts the dtypes and the memory layout.
- `run_program(program, scalars, gradients, params, state)` takes the step. `state` has a list of
  tensors for each state variable, followed by the master copies of half-precision parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from optim_ref.compiler.hoisting import ElementProgram, hoist_scalars
from optim_ref.compiler.reductions import can_split_passes
from optim_ref.compiler.step_function import StepFunction
from optim_ref.torch_utils.compat import create_metadata_guard
from optim_ref.training.executors import buffers, cpu_kernel, foreach, triton_kernel
from optim_ref.training.executors.capturable import advance_device_scalars, is_capturing
from optim_ref.training.executors.single_tensor import ParameterUpdate
from optim_ref.training.plans import Plan, Plans
from optim_ref.training.state import (
    HALF_DTYPES,
    MASTER_KEY,
    STEP_KEY,
    OptimizerState,
    get_compute_dtype,
    get_state_key,
)

MIN_FUSED_ELEMENTS = 2**15  # on a CPU, compiling a kernel costs more than it saves below this
_PLAIN_TYPES = (Tensor, nn.Parameter)  # a subclass may have no memory of its own
_FLOAT_DTYPES = frozenset({torch.float32, torch.float64, *HALF_DTYPES})
_get_gradient = attrgetter("grad")


def should_fuse(params: Sequence[Tensor]) -> bool:
    return not params[0].is_cpu or sum(map(Tensor.numel, params)) >= MIN_FUSED_ELEMENTS


def select_backend(param: Tensor) -> ModuleType:
    if param.is_cpu:
        return cpu_kernel
    return triton_kernel if triton_kernel.is_available(param.device) else foreach


class _FusedStep(NamedTuple):
    program: ElementProgram
    scalar_keys: tuple[str, ...]  # of the stored state
    tensor_keys: tuple[str, ...]


@cache
def _get_fused_step(function: StepFunction, has_master_copy: bool) -> _FusedStep:
    program = hoist_scalars(function)
    tensor_keys = (*map(get_state_key, function.tensor_state), *[MASTER_KEY] * has_master_copy)
    return _FusedStep(program, tuple(map(get_state_key, program.scalar_state)), tensor_keys)


def _supports_plan(backend: ModuleType, plan: Plan) -> bool:
    if plan.function.rule.is_elementwise:
        return True
    return backend is cpu_kernel and plan.keeps_layout and can_split_passes(plan.function)


def get_batch_key(param: Tensor, stored_state: Mapping[str, Any], plan: Plan) -> Hashable:
    """Return a key that is equal for parameters that can step together, or None."""
    function, grad, dtype = plan.function, param.grad, param.dtype
    backend = select_backend(param)
    if type(param) not in _PLAIN_TYPES or not _supports_plan(backend, plan):
        return None
    if grad is None or type(grad) not in _PLAIN_TYPES or grad.layout is not torch.strided:
        return None
    shape, device, grad_dtype = param.shape, param.device, grad.dtype
    if dtype not in _FLOAT_DTYPES or grad_dtype not in _FLOAT_DTYPES or 0 in shape:
        return None
    if grad.shape != shape or grad.device != device:
        return None
    if not backend.supports_parameter(param, grad):
        return None
    _, scalar_keys, tensor_keys = _get_fused_step(function, dtype in HALF_DTYPES)
    for key in tensor_keys:
        value = stored_state.get(key)
        if value is not None and (
            type(value) is not Tensor or value.shape != shape or value.device != device
        ):
            return None
    scalars = [stored_state.get(STEP_KEY, 0), *map(stored_state.get, scalar_keys)]
    if function.is_branchless:
        # Only Triton's kernel reads scalars on the device. A capture must not allocate the state
        allocates_in_capture = is_capturing() and not isinstance(scalars[0], Tensor)
        can_fuse = backend is triton_kernel and not allocates_in_capture
        return (plan, dtype, grad_dtype, device) if can_fuse else None
    if Tensor in map(type, scalars):
        return None
    return plan, dtype, grad_dtype, device, *scalars


class _Signature(NamedTuple):
    """What a batch's keys were derived from. It refers to no tensor."""

    indices: list[int]
    function: StepFunction
    fused_step: _FusedStep
    matches_metadata: Callable[..., bool]  # of the gradients, the parameters and the tensor state


@dataclass
class FusedBatch:
    """Parameters with equal batch keys, for one step.

    Attributes:
        indices: The index of each parameter in the step's plans.
        signature: Set, like `stored_states` and `operands`, once the state is known to be valid.
        operands: The gradients, the parameters, and a list for each key of the tensor state.
    """

    plan: Plan
    indices: list[int] = field(default_factory=list)
    params: list[Tensor] = field(default_factory=list)
    signature: _Signature | None = None
    stored_states: list[dict[str, Any]] = field(default_factory=list)
    operands: list[list[Tensor]] = field(default_factory=list)

    def load_operands(self, state: OptimizerState, tensor_keys: Sequence[str]) -> list[Tensor]:
        """Read the current operands, and return them as one list."""
        self.stored_states = states = [state.get(param, {}) for param in self.params]
        self.operands = [[*map(_get_gradient, self.params)], self.params]
        self.operands += [[stored_state[key] for stored_state in states] for key in tensor_keys]
        return [tensor for tensors in self.operands for tensor in tensors]

    def step(self, optimizer_state: OptimizerState) -> None:
        self.signature = self.signature or self._create_signature(optimizer_state)
        program, scalar_keys, _ = self.signature.fused_step
        stored_states, (gradients, params, *state) = self.stored_states, self.operands
        if self.plan.function.is_branchless:
            scalar_rows = advance_device_scalars(program, self.plan, params, stored_states)
            triton_kernel.run_program(program, scalar_rows, gradients, params, state)
            return
        t = stored_states[0].get(STEP_KEY, 0) + 1
        scalar_state = [stored_states[0][key] for key in scalar_keys]
        scalars, new_scalar_state = program.compute_scalars(t, *scalar_state, **self.plan.options)
        select_backend(params[0]).run_program(program, scalars, gradients, params, state)
        for stored_state in stored_states:
            stored_state[STEP_KEY] = t
        for key, value in zip(scalar_keys, new_scalar_state, strict=True):
            for stored_state in stored_states:
                stored_state[key] = value

    def _create_signature(self, state: OptimizerState) -> _Signature:
        fused_step = _get_fused_step(self.plan.function, self.params[0].dtype in HALF_DTYPES)
        self._prepare_state(state, fused_step)
        guard = create_metadata_guard(self.load_operands(state, fused_step.tensor_keys))
        return _Signature(self.indices, self.plan.function, fused_step, guard)

    def _prepare_state(self, state: OptimizerState, fused_step: _FusedStep) -> None:
        """Initialize missing state. Convert each tensor to the dtype and layout of theta."""
        required_keys = {*fused_step.scalar_keys, *fused_step.tensor_keys}
        dtype = get_compute_dtype(self.params[0])
        for param in self.params:
            stored_state = state[param]
            if not stored_state.keys() >= required_keys:
                update = ParameterUpdate(param, stored_state, self.plan)
                stored_state.update({get_state_key(name): x for name, x in update.state.items()})
                if MASTER_KEY in required_keys:
                    stored_state.setdefault(MASTER_KEY, update.theta)
            for key in fused_step.tensor_keys:
                value = stored_state[key]
                if value.dtype is not dtype or not buffers.has_same_layout(param, value):
                    stored_state[key] = torch.empty_like(param, dtype=dtype).copy_(value)


class BatchCache:
    """Reuses the last step's batches, since computing the keys takes longer than a small step.

    Every tensor and scalar is read anew. Only the conclusion that they can step together is
    reused, and only while the metadata that it came from is unchanged.
    """

    def __init__(self) -> None:
        self._signatures: list[_Signature] = []
        self._param_count = 0

    def store_batches(self, batches: Sequence[FusedBatch]) -> None:
        self._signatures = [batch.signature for batch in batches if batch.signature]
        self._param_count = sum(len(batch.indices) for batch in batches)

    def restore_batches(self, plans: Plans, state: OptimizerState) -> list[FusedBatch]:
        return [batch for x in self._signatures if (batch := _restore_batch(x, plans, state))]

    def restore_all_batches(self, plans: Plans, state: OptimizerState) -> list[FusedBatch]:
        """Return batches that hold every parameter, or none."""
        batches = self.restore_batches(plans, state) if self._param_count == len(plans) else []
        return batches if len(batches) == len(self._signatures) else []


def _restore_batch(signature: _Signature, plans: Plans, state: OptimizerState) -> FusedBatch | None:
    indices, function, (_, scalar_keys, tensor_keys), matches_metadata = signature
    try:
        plan = plans[indices[0]][1]
        params = [plans[index][0] for index in indices if plans[index][1] is plan]
        if plan.function is not function or len(params) < len(indices):
            return None
        batch = FusedBatch(plan, indices, params, signature)
        tensors = batch.load_operands(state, tensor_keys)
        for key in STEP_KEY, *scalar_keys:
            values = {stored_state[key] for stored_state in batch.stored_states}
            if len(values) > 1 or type(values.pop()) is Tensor:
                return None
    except LookupError:  # a parameter or a state variable was removed
        return None
    has_stepped = batch.stored_states[0][STEP_KEY] > 0  # placeholder state has not
    return batch if has_stepped and matches_metadata(*tensors) else None
