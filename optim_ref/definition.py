"""`Algorithm`, the facade over the printers and the backends, and its decorator."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast, overload

from optim_ref import registry
from optim_ref.compiler.resolution import resolve_variant
from optim_ref.language.options import format_suggestion, validate_options
from optim_ref.language.parser import parse_rule
from optim_ref.language.spec import TORCH_LR_KEY, AlgorithmSpec, Definition, load_definition
from optim_ref.language.variant import Variant
from optim_ref.language.variations import Variation
from optim_ref.printers import bibliography
from optim_ref.printers.attribution import format_bibtex
from optim_ref.printers.formats import format_pseudocode

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike
    from torch.nn import Module

    from optim_ref.analysis.worst_case import WorstCase
    from optim_ref.sweeps.runs import Runs
    from optim_ref.training.optimizer import Optimizer

_definition_at = load_definition  # the name in stored pickles


class Algorithm(AlgorithmSpec):
    """An optimizer with its options set. It is immutable: `get` returns one with other options."""

    def with_options(self, **options: Any) -> Algorithm:
        """Return the same algorithm with some options changed.

        Args:
            **options: The new values. A wrapper's `inner` takes an algorithm or its name.
        """
        inner_option, base = self.definition.options.get("inner"), self
        if inner_option and ("inner" in options or self.inner is None):
            inner = registry.find_algorithm(options.pop("inner", inner_option.default))
            outer_options = {k: v for k, v in self.chosen.items() if k in self.definition.options}
            base = Algorithm(
                self.definition, outer_options, cast("Algorithm", inner).with_options()
            )
        elif not options:
            return self
        return base.replace_options(options).validate()

    def validate(self) -> Algorithm:
        """Raise RuleError unless the rule is valid under the current options, and return self."""
        for matrix in self.variant.matrix_cases:
            resolve_variant(self.variant, matrix)
        return self

    def vary(self, name: str, *variations: Variation) -> Algorithm:
        """Return a new algorithm: this one with variations applied and their options added.

        Args:
            name: The new algorithm's name and title.
            *variations: The variations, in the order to apply them.
        """
        added = {key: option for change in variations for key, option in change.options.items()}
        base = self.definition

        def build_variant(**options: Any) -> Variant:
            variant = base.build(**{key: options[key] for key in base.options if key != "inner"})
            values = {**variant.values, **{key: options[key] for key in added}}
            return replace(variant, values=values, variations=variant.variations + variations)

        definition = replace(
            base,
            name=name,
            title=name,
            options={**base.options, **added},
            build=build_variant,
            provenance="",
            learning_rate=self.learning_rate_option,
        )
        return replace(self, definition=definition).validate()

    def pseudocode(
        self, format: str = "algpseudocode", comments: bool = True, floating: bool = True
    ) -> str:
        """Return the listing.

        Args:
            format: `algpseudocode`, `algorithmic`, `algorithm2e`, `typst`, `markdown` or `text`.
            comments: Whether to print the rule's comments.
            floating: Whether a LaTeX listing is a float. For a slide, pass False.
        """
        return format_pseudocode(self, format, comments, floating)

    def bibtex(self) -> str:
        """Return the BibTeX entries of the papers that the algorithm, with its options, is from."""
        if not (entries := format_bibtex(self)):
            raise ValueError(
                f"{self.name} cites no paper: its cite must be a BibTeX entry or a key in "
                f"references.bib, got {self.definition.cite!r}"
            )
        return entries

    def export_source(self, target: str) -> str:
        """Return the source of a standalone module that implements the algorithm.

        The current options are its defaults. A rule that the target cannot express raises
        ValueError with the reason.

        Args:
            target: `torch` for a `torch.optim.Optimizer`, or `optax` for a gradient transformation.
        """
        from optim_ref.export import export_source

        return export_source(self, target)

    @overload
    def optimizer(self, params: Iterable[Any] | Module, **options: Any) -> Optimizer: ...

    @overload
    def optimizer(self, **options: Any) -> Callable[..., Optimizer]: ...

    def optimizer(
        self,
        params: Iterable[Any] | Module | None = None,
        *,
        compile: bool = False,
        auxiliary: str | Algorithm | None = None,
        matmul_dtype: str | None = None,
        capturable: bool = False,
        **options: Any,
    ) -> Optimizer | Callable[..., Optimizer]:
        """Return a `torch.optim.Optimizer` that runs the rule.

        Args:
            params: Parameters or param groups, as torch's optimizers take them, or a module.
                If omitted, return a factory that takes them, as Hugging Face Trainer expects.
            compile: Whether to compile an elementwise rule's step even for a small model on a CPU.
            auxiliary: For a matrix algorithm and a module, the algorithm for the embeddings, the
                output head and the vectors. By default it is AdamW.
            matmul_dtype: `"bfloat16"` to compute the rule's matrix products in that dtype.
            capturable: Whether to take steps that a CUDA graph can capture.
            **options: Options to change, as in `with_options`.
        """
        from optim_ref.training.optimizer import Optimizer

        algorithm = self.with_options(**options)
        if params is None:
            return partial(
                algorithm.optimizer,
                compile=compile,
                auxiliary=auxiliary,
                matmul_dtype=matmul_dtype,
                capturable=capturable,
            )
        self._warn_of_defect()
        return Optimizer(
            params,
            algorithm,
            compile,
            registry.find_algorithm(auxiliary) if auxiliary else None,
            matmul_dtype,
            capturable,
        )

    def trajectory(
        self,
        problem: Any,
        start: ArrayLike | None = None,
        steps: int = 500,
        seed: int = 0,
        schedule: str = "constant",
    ) -> np.ndarray:
        """Run once, and return the `steps + 1` iterates.

        Args:
            problem: A test problem or its name, a formula in x and y, or a function of a tensor.
            start: The initial point; by default the problem's.
            steps: The number of steps.
            seed: The seed of the gradient noise.
            schedule: The learning rate's factor: a schedule's name, or a formula in x from 0 to 1.
        """
        from optim_ref.sweeps.runs import compute_trajectory

        self._warn_of_defect()
        return compute_trajectory(self, problem, start, steps, seed, schedule)

    def sweep(
        self,
        problem: Any,
        start: ArrayLike | None = None,
        steps: int = 500,
        seed: ArrayLike = 0,
        schedule: str = "constant",
        *,
        dtype: str = "float64",
        paths: bool = False,
        device: str = "cpu",
        **options: Any,
    ) -> Runs:
        """Run many times. The initial points, the seeds and the options broadcast together.

        Args:
            problem: A test problem or its name, or a formula in x and y.
            start: Initial points, on the last axes; by default the problem's.
            steps: The number of steps in each run.
            seed: Seeds of the gradient noise.
            schedule: The learning rate's factor: a schedule's name, or a formula in x from 0 to 1.
            dtype: `float32` or `float64`.
            paths: Whether to keep every iterate.
            device: A torch device.
            **options: Options to change. A numeric one may be an array.
        """
        from optim_ref.sweeps.runs import run_sweep

        self._warn_of_defect()
        algorithm = self.with_options(inner=options.pop("inner")) if "inner" in options else self
        return run_sweep(
            algorithm, problem, start, steps, seed, schedule, dtype, paths, device, options
        )

    def compute_worst_case(
        self,
        steps: int,
        L: float = 1.0,
        mu: float = 0.0,
        *,
        metric: str = "suboptimality",
        tolerance: float = 1e-4,
    ) -> WorstCase:
        """Return the tight bound on f(x_T) - f*, and a function that attains it.

        The bound holds at the point that the rule yields, for every `L`-smooth, `mu`-strongly
        convex f and every initial point within distance 1 of a minimizer. It needs Clarabel.
        A rule that is not linear in its gradients raises RuleError, and a bound that cannot be
        certified to `tolerance` raises ArithmeticError.

        Args:
            steps: The number of steps T, at most 60.
            L: The Lipschitz constant of the gradient.
            mu: The strong convexity constant, less than `L`.
            metric: `suboptimality`, `squared_distance` or `squared_gradient_norm`.
            tolerance: The largest relative gap between the bound and the value that is attained.
        """
        from optim_ref.analysis.worst_case import compute_worst_case

        self._warn_of_defect()
        return compute_worst_case(self, steps=steps, L=L, mu=mu, metric=metric, tolerance=tolerance)

    def _warn_of_defect(self) -> None:
        if self.defect:
            warnings.warn(f"{self.identity} reproduces a defect: {self.defect}", stacklevel=3)

    def __repr__(self) -> str:
        inner = [f"inner={self.inner.identity!r}"] if self.inner else []
        options = [f"{name}={value!r}" for name, value in self.options.items()]
        return f"{self.name}({', '.join(inner + options)})"

    def _repr_html_(self) -> str:
        from optim_ref.printers.html import render_algorithm

        return render_algorithm(self)


def algorithm(
    title: str,
    *,
    cite: str = "",
    provenance: str = "",
    adapted: bool = False,
    family: str = "",
    parents: tuple[str, ...] = (),
    flatten: bool = False,
    learning_rate: str | None = None,
    for_hidden_matrices: bool = False,
) -> Callable[[Callable[..., Any]], Algorithm]:
    """Return a decorator that turns a rule into an `Algorithm`.

    Args:
        title: The name in the listing's caption.
        cite: The paper's BibTeX entry, or its key in the package's bibliography.
        provenance: The source that the rule follows, and any departure from it.
        adapted: Whether the rule departs from the paper's, so that it is "adapted from" it.
        family: The group in the book's index.
        parents: The algorithms that it derives from, for the family tree.
        flatten: Whether a tensor of more than two axes is a matrix with one row for each index of
            its first axis, so that a convolution has one row for each filter.
        learning_rate: The option that schedules scale. By default it is `lr`, or else the only
            option of type `Rate`.
        for_hidden_matrices: Whether an optimizer that is given a module applies the rule only to
            the hidden layers' matrices.
    """
    if not isinstance(title, str):
        raise TypeError('title must be a string, as in @algorithm("My method")')

    bibliography.format_citation(cite)  # rejects a malformed entry

    def define_algorithm(function: Callable[..., Any]) -> Algorithm:
        rule = parse_rule(function)
        if learning_rate is not None and learning_rate not in rule.options:
            suggestion = format_suggestion(learning_rate, rule.options)
            raise ValueError(
                f"learning_rate must name an option, got {learning_rate!r}.{suggestion}"
            )
        if learning_rate not in (None, TORCH_LR_KEY) and TORCH_LR_KEY in rule.options:
            raise ValueError(
                f"learning_rate is {learning_rate!r}, but torch's schedulers would scale the "
                "option lr; rename that option"
            )
        definition = Definition(
            name=function.__name__,
            title=title,
            function=function,
            options=rule.options,
            build=lambda **values: Variant(rule, values, flatten=flatten),
            cite=cite,
            provenance=provenance,
            family=family,
            parents=parents,
            paper_rule=None if adapted else rule,
            learning_rate=learning_rate,
            for_hidden_matrices=for_hidden_matrices,
        )
        defaults = {name: option.default for name, option in rule.options.items()}
        validate_options(definition.name, rule.options, defaults)
        return Algorithm(definition).with_options().validate()

    return define_algorithm
