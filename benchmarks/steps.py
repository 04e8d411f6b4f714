"""Time one optimizer step at default settings: `python -m benchmarks.steps [NAME ...]`.

The peers are torch's default and fused steps, and, if installed, HeavyBall's compiled step
and timm's steps.
The parameters are float32. Each time is a median over rounds that interleave the optimizers.
Each optimizer has its own parameters, and all of them read the same gradients.
"""

import argparse
import importlib.util
import inspect
import math
import os
import statistics
import subprocess
import sys
import time
import timeit
from contextlib import ExitStack, nullcontext
from functools import cache, partial
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch

import optim_ref
from optim_ref.training.executors import stacked
from tests.support.landscape_models import build_resnet


class Case(NamedTuple):
    algorithm_name: str  # a `torch.*` dialect is compared with its class in torch.optim
    heavyball_name: str | None = None
    options: tuple = ()  # (name, value) pairs, for this package and for torch
    matmul_dtype: str | None = None  # the peers multiply in the same dtype
    is_scheduled: bool = False  # whether the learning rate changes at every step
    timm_name: str | None = None  # in timm's registry


ELEMENTWISE_CASES = {
    "SGD": Case("torch.SGD"),
    "momentum": Case("torch.SGD", "SGD", (("momentum", 0.9),)),
    "Adagrad": Case("torch.Adagrad"),
    "Adam": Case("torch.Adam"),
    "AdamW": Case("torch.AdamW", "AdamW"),
    "AdamW-scheduled": Case("torch.AdamW", is_scheduled=True),
    "RMSprop": Case("torch.RMSprop", "RMSprop"),
    "Adadelta": Case("torch.Adadelta"),
    "Adamax": Case("torch.Adamax"),
    "NAdam": Case("torch.NAdam", "NAdam"),
    "RAdam": Case("torch.RAdam"),
    "Rprop": Case("torch.Rprop"),
    "ASGD": Case("torch.ASGD"),
}
MATRIX_CASES = {
    "Muon": Case("torch.Muon", "Muon"),
    "Muon-bfloat16": Case("torch.Muon", "Muon", matmul_dtype="bfloat16"),
    "SOAP": Case("soap", "SOAP"),
}
SUMMING_CASES = {
    "LAMB": Case("lamb", timm_name="lamb"),
    "LARS": Case("lars", options=(("weight_decay", 0.01),), timm_name="lars"),
    "MARS": Case("mars", timm_name="mars"),
    "Cautious": Case("cautious", timm_name="cadamw"),
    "Adafactor": Case("torch.Adafactor"),
}
CASES = ELEMENTWISE_CASES | SUMMING_CASES | MATRIX_CASES
HAS_TIMM = importlib.util.find_spec("timm") is not None
BLOCK_NAME = "GPT-2-block"  # one of GPT-2's 12 blocks
ROUND_COUNTS = {"ResNet-18": 15, "GPT-2": 3, "MLP": 300, BLOCK_NAME: 15}
SOAP_PERIOD = 10  # steps between refreshes of the eigenbasis
STACKING_CASES = {
    "24 of 8×768 and 24 of 768×8": ([(8, 768), (768, 8)] * 24, ["muon", "adafactor"]),  # LoRA
    "16 of 64×64": ([(64, 64)] * 16, ["muon", "soap", "shampoo", "adafactor"]),
}
EMBEDDING_WIDTH = 16
SPARSE_SIZES = [(10**5, 1000), (10**7, 1000), (10**7, 100_000)]  # rows, and rows with a gradient


@cache
def get_shapes(model_name):
    if model_name == "MLP":
        return [(256, 784), (256,), (10, 256), (10,)]
    if model_name == "ResNet-18":
        model = build_resnet([64, 128, 256, 512], 2, class_count=1000)
        return [(64, 3, 7, 7), *(param.shape for param in list(model.parameters())[1:])]
    layer_norm = [(768,), (768,)]
    attention = [(768, 2304), (2304,), (768, 768), (768,)]
    feedforward = [(768, 3072), (3072,), (3072, 768), (768,)]
    block = [*layer_norm, *attention, *layer_norm, *feedforward]
    if model_name == BLOCK_NAME:
        return block
    return [(50257, 768), (1024, 768), *block * 12, *layer_norm]


def get_matrix_shapes(model_name):
    """Return the shapes of the weights as matrices, without GPT-2's two embeddings."""
    shapes = get_shapes(model_name)[2 if model_name == "GPT-2" else 0 :]
    return [(shape[0], math.prod(shape[1:])) for shape in shapes if len(shape) > 1]


def create_params(shapes, device):
    """Return random parameters, each with a random gradient."""
    params = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    for param in params:
        param.grad = torch.randn_like(param)
    return params


def create_sparse_params(row_count, gradient_row_count, device):
    """Return one embedding table, with a sparse gradient in random rows."""
    table = torch.zeros(row_count, EMBEDDING_WIDTH, device=device, requires_grad=True)
    indices = torch.randint(row_count, (1, gradient_row_count), device=device)
    values = torch.randn(gradient_row_count, EMBEDDING_WIDTH, device=device)
    table.grad = torch.sparse_coo_tensor(indices, values, table.shape, check_invariants=True)
    return [table]


def time_step(optimizer, device):
    """Return the milliseconds of one step. Peers that overwrite gradients get copies."""
    params = [param for group in optimizer.param_groups for param in group["params"]]
    gradients = [param.grad for param in params]
    if type(optimizer).__module__.startswith(("heavyball", "timm")):
        for param in params:
            param.grad = param.grad.clone()
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start_time = time.perf_counter()
    optimizer.step()
    synchronize()
    milliseconds = (time.perf_counter() - start_time) * 1000
    for param, gradient in zip(params, gradients, strict=True):
        param.grad = gradient
    return milliseconds


def measure_median_ms(optimizers, device, round_count, steps_per_round=1, warmup_step_count=2):
    """Return the median milliseconds per step of each optimizer in the dict `optimizers`."""
    for optimizer in optimizers.values():
        for _ in range(warmup_step_count):
            time_step(optimizer, device)
    samples = {key: [] for key in optimizers}
    for _ in range(round_count):
        for key, optimizer in optimizers.items():
            times = [time_step(optimizer, device) for _ in range(steps_per_round)]
            samples[key].append(statistics.mean(times))
    return {key: statistics.median(times) for key, times in samples.items()}


def copy_params(params):
    """Return copies of `params` that share their gradients."""
    copies = [param.detach().clone().requires_grad_() for param in params]
    for copy, param in zip(copies, params, strict=True):
        copy.grad = param.grad
    return copies


def decay_learning_rate(optimizer, *_):
    optimizer.param_groups[0]["lr"] *= 0.999


def disable_peer_casts(arguments):
    """Return a context in which the peers' Muon iterates in float32. Neither has an option."""
    patches = ExitStack()
    names = {"bfloat16": torch.float32}
    patches.enter_context(
        mock.patch("torch.optim._muon.torch", SimpleNamespace(**vars(torch) | names))
    )
    if arguments.heavyball:
        patches.enter_context(mock.patch("heavyball.utils.stochastic_round_", lambda x: x))
    return patches


def create_optimizers(case, params, arguments):
    """Return the optimizers by column."""
    options = dict(case.options)
    algorithm = optim_ref.get(case.algorithm_name, **options)
    settings = {"matmul_dtype": case.matmul_dtype} if case.matmul_dtype else {}
    optimizers = {"ours": algorithm.optimizer(copy_params(params), **settings)}
    framework, _, name = case.algorithm_name.partition(".")
    if framework == "torch":
        torch_class = getattr(torch.optim, name)
        optimizers["torch"] = torch_class(copy_params(params), **options)
        has_fused_option = "fused" in inspect.signature(torch_class).parameters
        if has_fused_option and (arguments.device, name) != ("cuda", "Adagrad"):
            optimizers["torch fused"] = torch_class(copy_params(params), fused=True, **options)
    if case.heavyball_name and arguments.heavyball:
        heavyball_class = getattr(importlib.import_module("heavyball"), case.heavyball_name)
        if case.heavyball_name == "SOAP":  # precondition the same sides, equally often
            heavyball_class = partial(
                heavyball_class,
                precondition_frequency=SOAP_PERIOD,
                max_precond_dim=max(max(param.shape) for param in params),
                merge_dims=False,
            )
        optimizers["HeavyBall"] = heavyball_class(copy_params(params))
    if case.timm_name and HAS_TIMM:
        timm_class = importlib.import_module("timm.optim").get_optimizer_class(case.timm_name)
        optimizers["timm"] = timm_class(copy_params(params), **options)
    if case.is_scheduled:
        for optimizer in optimizers.values():
            optimizer.register_step_pre_hook(decay_learning_rate)
    return optimizers


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print("|---|" + "--:|" * (len(titles) - 1))


def format_ms(milliseconds):
    return f"{milliseconds:.3g}" if milliseconds < 999 else f"{milliseconds:,.0f}"


def benchmark_dense_steps(model_name, labels, arguments):
    """Print a table. A peer's cell has its time, and that time divided by ours."""
    device = arguments.device
    columns = ["ours", "torch", "torch fused"]
    columns += ["HeavyBall"] * arguments.heavyball + ["timm"] * HAS_TIMM
    print_header(f"{model_name}, ms per step", *columns)
    dense_params = create_params(get_shapes(model_name), device)
    for label in labels:
        params, repetitions = dense_params, (ROUND_COUNTS[model_name],)
        if label in MATRIX_CASES:
            params = create_params(get_matrix_shapes(model_name), device)
            repetitions = (arguments.matrix_rounds, 1, 1)
            if label == "SOAP":
                repetitions = (1, SOAP_PERIOD, 2)
        optimizers = create_optimizers(CASES[label], params, arguments)
        with disable_peer_casts(arguments) if label == "Muon" else nullcontext():
            times = measure_median_ms(optimizers, device, *repetitions)
        del optimizers
        cells = {key: f"{format_ms(x)} ({x / times['ours']:.2f}×)" for key, x in times.items()}
        cells["ours"] = format_ms(times["ours"])
        title = "SGD with momentum" if label == "momentum" else label
        print_row(title, *(cells.get(column, "") for column in columns))


def benchmark_stacking(device):
    """Time rules that are not fused, with and without the batching of equal shapes."""
    print_header("Shapes", "Rule", "one at a time", "batched")
    for title, (shapes, names) in STACKING_CASES.items():
        for name in names:
            optimizers = {name: optim_ref.get(name).optimizer(create_params(shapes, device))}
            with mock.patch.object(stacked, "MAX_VECTORIZED_ELEMENTS", 0):
                separate = measure_median_ms(optimizers, device, round_count=9)[name]
            batched = measure_median_ms(optimizers, device, round_count=9)[name]
            print_row(
                title,
                name,
                format_ms(separate),
                f"{format_ms(batched)} ({separate / batched:.1f}×)",
            )


def time_first_step(model_name, device):
    params = create_params(get_shapes(model_name), device)
    return time_step(optim_ref.get("torch.AdamW").optimizer(params), device)


def benchmark_first_step(device):
    """Time AdamW's first step in a new process, with an empty kernel cache and then again."""
    print_header("First step, ms", "empty cache", "cached")
    for model_name in "MLP", "ResNet-18":
        code = "from benchmarks.steps import time_first_step;"
        code += f"print(time_first_step({model_name!r}, {device!r}))"
        with TemporaryDirectory() as cache_directory:
            environment = os.environ | {"XDG_CACHE_HOME": cache_directory}
            command = [sys.executable, "-c", code]
            outputs = [subprocess.check_output(command, env=environment) for _ in range(2)]
        print_row(model_name, *(format_ms(float(output)) for output in outputs))


def benchmark_sparse_steps(device):
    factories = {name: optim_ref.get(name).optimizer for name in ("adam", "caffe2.SparseAdagrad")}
    factories["torch.optim.SparseAdam"] = torch.optim.SparseAdam
    print_header("Rows", "Rows touched", *(f"`{name}`" for name in factories))
    for row_count, gradient_row_count in SPARSE_SIZES:
        params = create_sparse_params(row_count, gradient_row_count, device)
        optimizers = {name: factory(params) for name, factory in factories.items()}
        times = measure_median_ms(optimizers, device, round_count=7, steps_per_round=5)
        print_row(f"{row_count:,}", f"{gradient_row_count:,}", *map(format_ms, times.values()))


@cache
def is_bfloat16_emulated():
    """Return whether this CPU multiplies matrices much more slowly in bfloat16 than in float32."""
    matrices = [torch.ones(256, 256, dtype=dtype) for dtype in (torch.bfloat16, torch.float32)]
    seconds = [min(timeit.repeat(partial(torch.mm, x, x), number=1, repeat=3)) for x in matrices]
    return seconds[0] > 4 * seconds[1]


def is_skipped_by_default(model_name, label, device):
    if model_name == BLOCK_NAME and label in ELEMENTWISE_CASES:
        return True
    if device != "cpu" or model_name == "MLP" or label in ELEMENTWISE_CASES:
        return False
    is_emulated = label == "Muon-bfloat16" and is_bfloat16_emulated()
    return model_name == "GPT-2" or is_emulated or (model_name, label) == ("ResNet-18", "SOAP")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", choices=[*CASES, "batching", "first", "sparse"], help="default: all")
    add(
        "--models",
        nargs="+",
        choices=ROUND_COUNTS,
        help="default: all, without cases that take minutes",
    )
    add("--matrix-rounds", type=int, default=3, help="timed steps of Muon")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add(
        "--heavyball",
        action=argparse.BooleanOptionalAction,
        default=importlib.util.find_spec("heavyball") is not None,
        help="compare with HeavyBall, which takes minutes to compile",
    )
    add("--eager-heavyball", action="store_true", help="run HeavyBall without torch.compile")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    if arguments.eager_heavyball:
        importlib.import_module("heavyball.utils").compile_mode = None
    names = arguments.names or [*CASES, "batching", "first", "sparse"]
    for model_name in arguments.models or ROUND_COUNTS:
        labels = [name for name in names if name in CASES]
        if not arguments.models:
            labels = [
                x for x in labels if not is_skipped_by_default(model_name, x, arguments.device)
            ]
        if labels:
            benchmark_dense_steps(model_name, labels, arguments)
    if "batching" in names:
        benchmark_stacking(arguments.device)
    if "first" in names:
        benchmark_first_step(arguments.device)
    if "sparse" in names:
        benchmark_sparse_steps(arguments.device)


if __name__ == "__main__":
    main()
