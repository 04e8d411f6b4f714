"""Select the compiled step for a parameter, and the layout in which the rule sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import is_
from typing import Any

import torch
from torch import Tensor

from optim_ref.compiler.resolution import evaluate_condition, resolve_variant
from optim_ref.compiler.step_function import StepFunction, compile_step_function
from optim_ref.language.axes import Axes
from optim_ref.language.expressions import Expression, get_variable_names
from optim_ref.language.ir import Rule
from optim_ref.language.random_draws import draw_normal
from optim_ref.language.spec import AlgorithmSpec
from optim_ref.language.variant import Variant
from optim_ref.training.layouts import LAYOUTS, STANDARD_LAYOUT, Layout
from optim_ref.training.matmul import create_matmul, multiply_matrices
from optim_ref.training.temporaries import overwrite_temporary


@dataclass(frozen=True, eq=False)
class Plan:
    variant: Variant
    function: StepFunction
    options: Mapping[str, Any]  # the values of the resolved rule's options
    axes: Axes  # a matrix's row and column axes; None if the rule ignores the shape
    layout: Layout = STANDARD_LAYOUT
    matmul_dtype: str | None = None
    stream: int = 0  # distinguishes this parameter's random draws from those of the others

    @property
    def keeps_layout(self) -> bool:
        """Whether `to_rule_layout` changes nothing."""
        has_last_axes = self.axes == (-2, -1) and not self.variant.flattens
        return self.layout == STANDARD_LAYOUT and (self.axes is None or has_last_axes)

    def select_stream(self, stream: int) -> Plan:
        if "random_normal" not in self.function.rule.primitives:
            return self
        return replace(self, function=_bind_stream(self.function, stream), stream=stream)

    def to_rule_layout(self, tensor: Tensor) -> Tensor:
        tensor = self.layout.orient_tensor(tensor)
        if self.axes is None or tensor.ndim == 2 or self.layout.is_stacked:
            return tensor
        return tensor.flatten(1) if self.variant.flattens else tensor.movedim(self.axes, (-2, -1))

    def write_parameter(self, param: Tensor, value: Tensor) -> None:
        """Copy `value`, which is in the rule's layout, to `param`."""
        param = self.layout.orient_tensor(param)
        if self.axes is not None and not self.variant.flattens and not self.layout.is_stacked:
            value = value.movedim((-2, -1), self.axes)
        value = value.reshape(param.shape)
        # copy_ rejects an alias whose strides differ, as those of a channels-last parameter may
        param.copy_(value.clone() if value.data_ptr() == param.data_ptr() else value)


type Plans = Sequence[tuple[Tensor, Plan]]
type Planner = Callable[[torch.Size], Plan]


@cache
def _get_step_function(rule: Rule, matmul_dtype: str | None, is_branchless: bool) -> StepFunction:
    is_branchless &= "history" not in rule.primitives  # a capturable step rejects it later
    function = compile_step_function(rule, is_branchless=is_branchless)
    return function.override_primitives(
        matmul=create_matmul(matmul_dtype, multiply_matrices),
        apply_to_temporary=overwrite_temporary,
    )


@cache
def _bind_stream(function: StepFunction, stream: int) -> StepFunction:
    return function.override_primitives(random_normal=partial(draw_normal, stream))


def _decide_without_tensors(condition: Expression, values: Mapping[str, Any]) -> bool | None:
    reads_tensor = any(isinstance(values[name], Tensor) for name in get_variable_names(condition))
    return None if reads_tensor else evaluate_condition(condition, values)


def create_planner(
    algorithm: AlgorithmSpec,
    options: Mapping[str, Any],
    layout_name: str,
    matmul_dtype: str | None,
    is_capturable: bool = False,
) -> Planner:
    """Return a cached function from a parameter's shape to its plan under `options`.

    Shapes on which the rule runs alike get the same object. If `is_capturable`, the step is
    branchless, and an option may be a tensor, whose value is never read.
    """
    decide = _decide_without_tensors if is_capturable else evaluate_condition
    variant, layout = algorithm.build_variant(options), LAYOUTS[layout_name]
    plans_by_axes: dict[Axes, Plan] = {}
    plans_by_shape: dict[torch.Size, Plan] = {}

    def plan_axes(axes: Axes) -> Plan:
        rule, values = resolve_variant(variant, axes is not None, decide)
        function = _get_step_function(rule, matmul_dtype, is_capturable)
        if rule.is_elementwise or axes is None:
            for plan in plans_by_axes.values():
                has_same_values = all(map(is_, plan.options.values(), values.values()))
                if plan.function is function and plan.axes is None and has_same_values:
                    return plan
            return Plan(variant, function, values, None, matmul_dtype=matmul_dtype)
        if layout.is_stacked and function.is_coroutine:
            raise ValueError(f"{algorithm.title} does not support layout={layout_name!r}")
        return Plan(variant, function, values, axes, layout, matmul_dtype)

    def plan_shape(shape: torch.Size) -> Plan:
        if plan := plans_by_shape.get(shape):
            return plan
        axes = variant.get_matrix_axes(layout.get_matrix_shape(shape))
        if axes is None and False not in variant.matrix_cases:
            raise ValueError(
                f"{algorithm.title} takes only parameters with two axes, and one has shape "
                f"{tuple(shape)}; give that one to another optimizer"
            )
        if axes not in plans_by_axes:
            plans_by_axes[axes] = plan_axes(axes)
        return plans_by_shape.setdefault(shape, plans_by_axes[axes])

    return plan_shape
