"""The one torch optimizer, which runs any rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from optim_ref.language.spec import AlgorithmSpec
from optim_ref.torch_utils.compat import is_checkpoint_initializing_state
from optim_ref.torch_utils.distributed import contains_dtensor
from optim_ref.training import serialization, torch_state
from optim_ref.training.closures import (
    Oracles,
    call_first_closure,
    get_required_oracles,
    reject_grad_scaler,
)
from optim_ref.training.dispatch import StepContext, run_step
from optim_ref.training.evaluation import EvaluationMode
from optim_ref.training.executors.capturable import is_capturing, validate_capturable
from optim_ref.training.executors.fused import BatchCache
from optim_ref.training.group_planner import GroupPlanner
from optim_ref.training.hessian_diagonal import Estimate
from optim_ref.training.module_groups import group_parameters
from optim_ref.training.param_groups import MATMUL_DTYPE_KEY
from optim_ref.training.placeholder_state import create_placeholder_state
from optim_ref.training.plans import Plans
from optim_ref.training.preconditioner import compute_diagonal
from optim_ref.training.state import TRAINING_POINT_KEY, OptimizerState
from optim_ref.training.weight_monitor import is_monitored
from optim_ref.training.whole_model_state import (
    share_whole_model_state,
    validate_whole_model_options,
)


class Optimizer(torch.optim.Optimizer):
    """Runs an algorithm's rule on each parameter. Create one with `algorithm.optimizer(params)`."""

    def __init__(
        self,
        params: Any,
        algorithm: AlgorithmSpec,
        compile: bool = False,
        auxiliary: AlgorithmSpec | None = None,
        matmul_dtype: str | None = None,
        capturable: bool = False,
    ) -> None:
        self.algorithm, self.compile = algorithm, compile
        self._create_helpers(capturable)
        defaults = self._planner.get_schema({}).pack_defaults(algorithm)
        defaults |= {MATMUL_DTYPE_KEY: matmul_dtype} if matmul_dtype else {}
        super().__init__(group_parameters(params, algorithm, auxiliary), defaults)
        if isinstance(params, nn.Module):
            self._evaluation.attach_hooks(self._get_plans(), self._get_saved_weight, params)

    def _create_helpers(self, capturable: bool) -> None:
        self._planner = GroupPlanner(self.algorithm, capturable)
        self._evaluation, self._batch_cache = EvaluationMode(), BatchCache()

    def __del__(self) -> None:
        # Not if __init__ raised, nor for Lightning's wrapper, a subclass that forwards attributes
        if "state" in vars(self):
            self._evaluation.retain_points(self.state)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {
            "algorithm": self.algorithm,
            "compile": self.compile,
            "capturable": self._planner.is_capturable,
            "_algorithms": self._planner.algorithms,
            "training_points": self._evaluation.training_points,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "algorithm" in state:  # from pickle, and not from load_state_dict
            self.algorithm = state["algorithm"]
            self._create_helpers(state.pop("capturable", False))
            self._evaluation.training_points = state.pop("training_points", {})
            self._planner.algorithms |= state.pop("_algorithms", {})
        super().__setstate__(state)
        self.defaults.pop("differentiable", None)  # torch adds this option of its own
        for group in self.defaults, *self.param_groups:
            serialization.migrate_in_place(self._planner.get_schema(group), group, self.state)

    # Param groups

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a param group.

        Args:
            param_group: Its `params`, any options, and any other keys. Its `algorithm`, an
                algorithm or a name, replaces the optimizer's and brings its own defaults.
        """
        if not isinstance(param_group, dict):
            raise TypeError(f"param_group must be a dict, got {type(param_group).__name__}")
        group = self._planner.complete_group(param_group, self.defaults)
        keys = {*group, "param_names"}
        super().add_param_group(group)
        # torch keeps the caller's dictionary, and fills it with the main algorithm's options
        param_group.clear()
        param_group.update({key: value for key, value in group.items() if key in keys})
        self.param_groups[-1] = param_group

    def _get_plans(self) -> Plans:
        return self._planner.get_plans(self.param_groups)

    # Steps

    def step(
        self,
        closure: Callable[[], Any] | None = None,
        *,
        full: Callable[[], Any] | None = None,
        curvature: Estimate | None = None,
    ) -> Any:
        """Take one step, and return the closure's result at the old parameters.

        A rule that needs one of the arguments raises ValueError without it.

        Args:
            closure: Computes the loss and its gradient on the current batch.
            full: Computes the loss and its gradient on all the data.
            curvature: Estimates the Hessian's diagonal; see `hutchinson` and `gauss_newton`.
        """
        self._evaluation.validate_step(has_closure=closure is not None)
        if is_capturing() and not self._planner.is_capturable:
            raise RuntimeError(
                "a CUDA graph would replay this step with a constant step count; use "
                "algorithm.optimizer(params, capturable=True)"
            )
        if closure is not None:
            reject_grad_scaler()
        plans, loss = self._get_plans(), None
        if closure is not None or not self._repeat_fused_step(plans):
            closures = {"grad": closure, "loss": closure, "full_grad": full, "curvature": curvature}
            loss = self._take_step(plans, closures)
        for group in self.param_groups:
            self._planner.get_schema(group).normalize_keys(group)
        return loss

    def _repeat_fused_step(self, plans: Plans) -> bool:
        """Step the cached batches and return True, if that is all that `_take_step` would do."""
        batches = self._batch_cache.restore_all_batches(plans, self.state)
        if self._evaluation.training_points or any(is_monitored(x.plan.function) for x in batches):
            return False
        for batch in batches:
            batch.step(self.state)
        return bool(batches)

    @torch.no_grad()
    def _take_step(self, plans: Plans, closures: dict[str, Any]) -> Any:
        title, monitor = self.algorithm.title, self._evaluation.monitor
        if not self.state and is_checkpoint_initializing_state():
            create_placeholder_state(self._run_step, plans, self.state, title)
            monitor.record_stored_weights(plans)
            return None
        is_coroutine = any(plan.function.is_coroutine for _, plan in plans)
        required_oracles = self._validate_coroutines(plans, closures) if is_coroutine else ()
        self._evaluation.restore_training_points(plans, self.state)
        oracles = Oracles(closures)
        if closures["grad"] or required_oracles:
            params = [param for group in self.param_groups for param in group["params"]]
            oracles = call_first_closure(closures, required_oracles, params)
            if len(plans) < len(params):  # the closure may have initialized lazy parameters
                plans = self._get_plans()
                self._validate_coroutines(plans, closures)
        if all(param.grad is None for param, _ in plans):
            return oracles.loss
        monitor.discard_stale_state(self.state)
        if is_coroutine:
            share_whole_model_state(plans, self.state)
        self._run_step(plans, self.state, StepContext(title, self.compile, oracles))
        monitor.advance_step()
        monitor.record_stored_weights(plans)
        return oracles.loss

    def _validate_coroutines(self, plans: Plans, closures: dict[str, Any]) -> set[str]:
        """Return the oracles that the plans call, or raise ValueError if they cannot run."""
        validate_whole_model_options(plans, self.algorithm.title)
        functions = {plan.function for _, plan in plans}
        return get_required_oracles(functions, closures, self.algorithm.title)

    def _run_step(self, plans: Plans, state: OptimizerState, context: StepContext) -> None:
        if self._planner.is_capturable:
            validate_capturable(plans, context.title)
        if contains_dtensor(param for param, _ in plans):
            from optim_ref.training.sharding.step import run_sharded_step  # a slow import

            run_sharded_step(plans, state, context)
        else:
            run_step(plans, state, context, self._batch_cache)

    # The evaluation point

    @property
    def is_evaluating(self) -> bool:
        """Whether the parameters hold an evaluation point that differs from the training point."""
        return self._evaluation.is_evaluating

    def eval(self) -> None:
        """Set the parameters to the point that the rule yields, until `train()`.

        That is the average, for a rule that keeps one. For most rules nothing changes.
        """
        if not self._evaluation.is_evaluating:
            self._evaluation.enter(self._get_plans(), self.state)

    def train(self) -> None:
        """Return the parameters to the point where the next gradient is taken.

        From the first call on, the model's `state_dict()` holds the evaluation point.
        """
        if self._evaluation.training_points or not self._evaluation.has_hooks:
            plans = self._get_plans()
            self._evaluation.attach_hooks(plans, self._get_saved_weight)
            self._evaluation.restore_training_points(plans, self.state)

    def _get_saved_weight(self, param: Tensor) -> Tensor | None:
        if self._evaluation.monitor.has_changed(param):  # the state is stale until the next step
            return None
        return self._evaluation.get_saved_weight(param, self.state)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within this block the parameters hold the evaluation point, as after `eval()`."""
        evaluation = self._evaluation
        was_evaluating, was_averaging = evaluation.is_evaluating, evaluation.is_averaging
        try:
            self.eval()
            evaluation.is_averaging = True
            yield
        finally:
            evaluation.is_averaging = was_averaging
            if not was_evaluating:
                evaluation.leave(self._get_plans(), self.state, discards_changes=True)
                evaluation.monitor.record_stored_weights(self._get_plans())

    # State dicts

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the state, with the algorithm's name, options and format version."""
        if self._evaluation.is_averaging:
            raise RuntimeError(
                "save the optimizer outside `with optimizer.averaged():`, or use eval()"
            )

        def build_state_dict(_: Any, state_dict: dict[str, Any]) -> dict[str, Any]:
            points = self._evaluation.get_points_to_save(self.state)
            return serialization.build_state_dict(
                self.algorithm, self.param_groups, points, state_dict
            )

        with self.register_state_dict_post_hook(build_state_dict, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume from a saved state, or raise ValueError and change nothing.

        Args:
            state_dict: The result of `state_dict()`, for the same algorithms and parameter shapes.
                A `torch.*` dialect also takes the state dict of its class in `torch.optim`.
        """
        states: dict[Tensor, Any] = {}

        # torch would cast the state to the parameters' dtype, so it loads only the groups
        def read_state(_: Any, state_dict: dict[str, Any]) -> dict[str, Any]:
            schemas = [self._planner.get_schema(group) for group in self.param_groups]
            states.update(
                serialization.read_state_dict(
                    self.algorithm, self.param_groups, schemas, state_dict
                )
            )
            self._evaluation.restore_training_points(self._get_plans(), self.state)
            return {"state": {}, "param_groups": state_dict["param_groups"]}

        def install_state(_: Any) -> None:
            self.state.update(states)
            points = {
                x: s.pop(TRAINING_POINT_KEY) for x, s in states.items() if TRAINING_POINT_KEY in s
            }
            self._evaluation.resume(points, self._get_plans(), self.state)

        if not isinstance(state_dict, dict):
            raise ValueError(f"state_dict must be a dict, got {type(state_dict).__name__}")
        with (
            self.register_load_state_dict_pre_hook(read_state),
            self.register_load_state_dict_post_hook(install_state, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def export_torch_state(self) -> dict[str, Any]:
        """Return the state of a `torch.*` dialect for its class in `torch.optim` to load."""
        return torch_state.export_state_dict(self._planner.algorithms, self.state_dict())

    def compute_preconditioner(self) -> dict[Tensor, Tensor]:
        """Return the diagonal P that each parameter's last step divided by, on the CPU.

        For Adam that is `sqrt(v_hat) + eps`. A rule of another form raises ValueError.
        """
        diagonals = {
            param: compute_diagonal(self.algorithm.title, plan, param, self.state.get(param, {}))
            for param, plan in self._get_plans()
        }
        return {param: x for param, x in diagonals.items() if x is not None}

    def __repr__(self) -> str:
        return super().__repr__().replace("Optimizer", self.algorithm.identity, 1)
