"""The source text that every numba kernel starts with. This module does not import numba."""

from __future__ import annotations

from collections.abc import Iterable

from optim_ref.language.primitives import PRIMITIVES

# With everything inlined, LLVM proves that nothing raises and drops numba's error handling
COMPILER_FLAGS = 'forceinline=True, error_model="numpy"'
# These give NumPy's results, NaN included, with no branch and in fewer vector instructions
MATH_SOURCES = {
    "maximum": "def maximum(a, b): return where(a != a, a, where(a > b, a, b))",
    "minimum": "def minimum(a, b): return where(a != a, a, where(a < b, a, b))",
    "sign": "def sign(x): return where((x < 0) | (x > 0), copysign(real(1), x), x)",
}
_WHERE_SOURCE = """
@intrinsic
def where(typing_context, condition, a, b):
    result = typing_context.unify_types(a, b)
    return result(boolean, result, result), lambda _, builder, __, values: builder.select(*values)
"""


def generate_prelude(dtype: str, extra_numpy_names: Iterable[str] = ()) -> list[str]:
    """Return the lines that define `where`, NumPy's primitives, and `real`, the cast to `dtype`."""
    names = [name for name, primitive in PRIMITIVES.items() if primitive.javascript]
    names = [*dict.fromkeys([*names, *extra_numpy_names, "copysign", "inf"])]
    return [
        "from numba import boolean, cfunc",
        "from numba.extending import intrinsic, register_jitable",
        f"from numpy import {', '.join(names)}",
        f"from numpy import {dtype} as real, float64 as float",
        _WHERE_SOURCE,
    ]


def generate_helpers(sources: Iterable[str], flags: str = COMPILER_FLAGS) -> list[str]:
    """Decorate each function definition. numba compiles only those that the kernel calls."""
    return [f"@register_jitable({flags})\n{source}" for source in sources]
