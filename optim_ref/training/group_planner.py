"""The algorithms of an optimizer's param groups, and each parameter's plan."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from operator import is_not
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.parameter import is_lazy

from optim_ref import registry
from optim_ref.language.spec import TORCH_LR_KEY, AlgorithmSpec
from optim_ref.training.param_groups import ALGORITHM_KEY, ParamGroupSchema
from optim_ref.training.plans import Planner, Plans, create_planner
from optim_ref.training.state_analysis import uses_model_reduction

type ParamGroup = dict[str, Any]


class _CacheEntry(NamedTuple):
    items: list[Any]  # a group's keys and values, of which every option is immutable
    planner: Planner


@lru_cache(256)
def _get_planner(schema: ParamGroupSchema, options: Any, settings: tuple[Any, ...]) -> Planner:
    return create_planner(schema.algorithm, dict(options), *settings)


def _create_capturable_planner(schema: ParamGroupSchema, group: ParamGroup) -> Planner:
    """Plan without reading a tensor learning rate, which would wait for its device."""
    lr = group.get(TORCH_LR_KEY) if schema.lr_name in schema.options else None
    if isinstance(lr, Tensor):
        group = group | {TORCH_LR_KEY: schema.options[schema.lr_name].default}
    if not schema.has_immutable_options(group):
        raise ValueError("with capturable=True, only lr may be a tensor; pass numbers and tuples")
    options = schema.unpack_options(group)
    if isinstance(lr, Tensor):
        try:
            schema.algorithm.build_variant(options | {schema.lr_name: lr.to("meta")})
        except RuntimeError:  # a meta tensor has no value to read
            raise ValueError(
                f"{schema.algorithm.title} does not support capturable=True with a tensor lr: it "
                "selects its rule by the value of lr; pass a number"
            ) from None
        options[schema.lr_name] = lr.reshape(()).double()
    layout_name, matmul_dtype = schema.get_execution_settings(group)
    return create_planner(schema.algorithm, options, layout_name, matmul_dtype, is_capturable=True)


class GroupPlanner:
    """Validates param groups, and plans them under their current options.

    Attributes:
        algorithm: The algorithm of each group that names none.
        algorithms: That one and those that the groups name, by identity.
        is_capturable: Whether the plans are for a step that a CUDA graph can capture.
    """

    def __init__(self, algorithm: AlgorithmSpec, is_capturable: bool) -> None:
        self.is_capturable = is_capturable
        self.algorithm, self.algorithms = algorithm, {algorithm.identity: algorithm}
        self._schemas: dict[str, ParamGroupSchema] = {}
        self._cache: dict[int, _CacheEntry] = {}  # by group index

    def get_schema(self, group: ParamGroup) -> ParamGroupSchema:
        identity = group.get(ALGORITHM_KEY) or self.algorithm.identity
        if identity not in self._schemas:
            if identity not in self.algorithms:
                raise ValueError(f"a group's algorithm cannot be changed, got {identity!r}")
            self._schemas[identity] = ParamGroupSchema(self.algorithms[identity])
        return self._schemas[identity]

    def complete_group(self, user_group: ParamGroup, defaults: ParamGroup) -> ParamGroup:
        """Return a validated copy of `user_group`, with a value for every option."""
        group = dict(user_group)
        if (choice := group.get(ALGORITHM_KEY)) is not None:
            algorithm = self._register_algorithm(choice)
            group[ALGORITHM_KEY] = algorithm.identity
            if algorithm is not self.algorithm:
                defaults = self.get_schema(group).pack_defaults(algorithm)
        schema = self.get_schema(group)
        schema.reject_unknown_keys(group)
        group = defaults | group
        schema.algorithm.build_variant(schema.unpack_options(group))
        schema.get_execution_settings(group)
        schema.normalize_keys(group)
        return group

    def _register_algorithm(self, choice: str | AlgorithmSpec) -> AlgorithmSpec:
        if isinstance(choice, str) and choice in self.algorithms:
            return self.algorithms[choice]
        algorithm = registry.find_algorithm(choice)
        registered = self.algorithms.get(algorithm.identity, algorithm)
        if registered.definition is not algorithm.definition:
            raise ValueError(f"two different algorithms are named {algorithm.identity}; rename one")
        algorithms = self.algorithms | {algorithm.identity: registered}
        if len(names := [k for k, x in algorithms.items() if uses_model_reduction(x)]) > 1:
            raise ValueError(f"at most one algorithm may reduce over the whole model, got {names}")
        self.algorithms = algorithms
        return algorithm

    def get_plans(self, groups: Sequence[ParamGroup]) -> Plans:
        """Pair each initialized parameter with its plan."""
        plans = []
        for index, group in enumerate(groups):
            plan_shape = self._get_group_planner(index, group)
            plans += [
                (param, plan_shape(param.shape)) for param in group["params"] if not is_lazy(param)
            ]
        if any(
            "random_normal" in plan.function.rule.primitives for plan in {plan for _, plan in plans}
        ):
            return [(param, plan.select_stream(i)) for i, (param, plan) in enumerate(plans)]
        return plans

    def _get_group_planner(self, index: int, group: ParamGroup) -> Planner:
        """Read the options again, unless the group holds the same objects as at the last call."""
        items, entry = [*group, *group.values()], self._cache.get(index)
        has_new_floats_only = False  # as after a scheduler's step
        if entry and len(items) == len(entry.items):
            new_types = {*map(type, compress(items, map(is_not, items, entry.items)))}
            if not new_types:
                return entry.planner
            has_new_floats_only = new_types == {float}
        schema = self.get_schema(group)
        if self.is_capturable:
            return _create_capturable_planner(schema, group)
        options = tuple(schema.unpack_options(group).items())
        planner = _get_planner(schema, options, schema.get_execution_settings(group))
        if has_new_floats_only or schema.has_immutable_options(group):
            self._cache[index] = _CacheEntry(items, planner)
        return planner
