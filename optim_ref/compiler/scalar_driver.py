"""The scalar IR around a lowered step: option bindings, gradient noise and the loop of one run."""

from __future__ import annotations

from collections.abc import Sequence

from optim_ref.compiler.python_codegen import Function
from optim_ref.compiler.scalar_lowering import (
    COEFFICIENTS,
    IS_TRACING,
    ScalarProgram,
    build_store,
    get_noise_variables,
    get_scalar_variable,
    lower_option_expression,
)
from optim_ref.compiler.specialization import Bindings
from optim_ref.language.expressions import (
    Expression,
    Variable,
    build_call,
    get_variable_names,
    substitute_variables,
)
from optim_ref.language.ir import Block, For, If, Store
from optim_ref.language.value_types import Shape

# Variables that each driver defines: the step as an integer, and the schedule's factor at that step
STEP, FACTOR, SEED, NOISE = map(Variable, ("step", "factor", "seed", "noise"))


def get_option_variable(name: str) -> Variable:
    """Return the variable that holds the algorithm's numeric option `name`."""
    return Variable(f"o_{name}")


def lower_options(expression: Expression, scheduled_option: str | None = None) -> Expression:
    """Lower a guard or a binding. `scheduled_option` is multiplied by the schedule's factor."""
    variables: dict[str, Expression] = {
        name: get_option_variable(name) for name in get_variable_names(expression)
    }
    if scheduled_option in variables:
        variables[scheduled_option] *= FACTOR
    return substitute_variables(lower_option_expression(expression), variables)


def build_option_bindings(bindings: Bindings, learning_rate_option: str | None) -> Block:
    return tuple(
        build_store([get_scalar_variable(name)], [lower_options(value, learning_rate_option)])
        for name, value in bindings
    )


def build_step_count() -> Store:
    return build_store([get_scalar_variable("t")], [build_call("float", STEP)])


def build_noise(shape: Shape, is_noisy: bool) -> Block:
    variables = get_noise_variables(shape)
    if not is_noisy:  # LLVM removes an addition of -0.0, but not one of 0.0
        return tuple(build_store([z], [build_call("real", -0.0)]) for z in variables)
    width = len(variables) // 2
    draws = (
        Store(
            targets=tuple(variables[j::width]), value=build_call("draw_normal_pair", SEED, STEP, j)
        )
        for j in range(width)
    )
    return (*draws, *(build_store([z], [build_call("real", NOISE * z)]) for z in variables))


def build_run_function(
    program: ScalarProgram, bindings: Block, option_names: Sequence[str], shape: Shape
) -> Function:
    """Build `run`, which fills the flat array `path` from the initial point in its first row.

    Values are recorded in step `traced_step`, where 0 is the initialization.
    """
    path, options, factors, traced_step = map(
        Variable, ("path", "options", "factors", "traced_step")
    )
    size = len(program.parameters)
    step = (
        build_step_count(),
        build_store(
            [FACTOR, IS_TRACING], [factors[STEP - 1], build_call("equal", STEP, traced_step)]
        ),
        *bindings,
        If(value=build_call("greater", NOISE, 0), body=build_noise(shape, is_noisy=True)),
        *program.step,
        *(build_store([path[STEP * size + i]], [x]) for i, x in enumerate(program.outputs)),
    )
    steps = build_call("range", 1, build_call("len", factors) + 1)
    body = (
        *(build_store([get_option_variable(x)], [options[i]]) for i, x in enumerate(option_names)),
        *(build_store([x], [path[i]]) for i, x in enumerate(program.parameters)),
        build_store([FACTOR, IS_TRACING], [factors[0], build_call("equal", traced_step, 0)]),
        *bindings,
        *build_noise(shape, is_noisy=False),
        *program.start,
        For(target=STEP.name, value=steps, body=step),
    )
    parameters = (path, options, COEFFICIENTS, NOISE, SEED, factors, traced_step)
    return Function("run", [parameter.name for parameter in parameters], body)
