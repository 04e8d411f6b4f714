"""Time each command, and each feature at two sizes: `python -m benchmarks.scaling`.

Each measurement runs in a separate process, which isolates its peak memory.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from timeit import repeat

COMMANDS = [
    "list",
    "cite torch.AdamW --format typst --set lr=0.1",
    "diff torch.Adam keras.Adam",
    "convert keras.Adam --to torch",
    "check torch.optim:AdamW torch.AdamW",
    "identify torch.optim:RMSprop",
    "landscape benchmarks.scaling:create_job --output {output_directory}/surface",
]
# Calls on optim_ref, each evaluated with n = 1 and n = 10
FEATURES = {
    "landscape, n × 1,000 points": "landscape(*create_job(), round((1000 * n) ** 0.5))",
    "landscape, n × 3,000 examples": "landscape(*create_job(example_count=3000 * n), 21)",
    "landscape, n × 200 hidden units": "landscape(*create_job(width=200 * n), 21)",
    "top 2 eigenvalues, n × 3,000 examples": "Hessian(*create_job(example_count=3000 * n)).top(2)",
    "trace, n × 200 hidden units": "Hessian(*create_job(width=200 * n)).trace(20)",
    "density, n × 20 steps": "Hessian(*create_job()).spectrum(20 * n, 1)",
    "sweep, n × 100,000 runs": "get('nadam').sweep('beale', np.ones((10**5 * n, 2)), 300)",
    "sweep, n × 3,000 steps": "get('nadam').sweep('beale', np.ones((10**4, 2)), 3000 * n)",
    "trajectory, n × 1,000 steps": "get('nadam').trajectory('beale', steps=1000 * n)",
}


def create_job(example_count=3000, width=200):
    """Return the model, loss function and data of a landscape."""
    import torch

    data = torch.randn(example_count, 50), torch.randint(7, (example_count,))
    from tests.support.landscape_models import build_mlp

    return build_mlp(50, width, 70, 7), torch.nn.functional.cross_entropy, data


def measure_feature(name, n):
    """Print the time of `FEATURES[name]`, and this process's peak memory."""
    import numpy as np

    import optim_ref

    os.environ["TQDM_DISABLE"] = "1"
    call = f"optim_ref.{FEATURES[name]}"
    scope = {"optim_ref": optim_ref, "np": np, "create_job": create_job, "n": int(n)}
    seconds = min(repeat(call, number=1, repeat=2, globals=scope))
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{seconds:.2g} s, {peak_megabytes:.0f} MB")


def measure_step_ms(name, width, step_count=10):
    """Return the milliseconds for one step of the algorithm `name`, including its gradients."""
    import optim_ref

    model, loss_function, (inputs, targets) = create_job(64, width)
    optimizer = optim_ref.get(name).optimizer(model.parameters())

    def closure():
        model.zero_grad()
        loss = loss_function(model(inputs), targets)
        loss.backward()
        return loss

    oracles = {"full": closure, "curvature": optim_ref.gauss_newton(lambda: model(inputs))}
    seconds = min(repeat(lambda: optimizer.step(closure, **oracles), number=step_count, repeat=2))
    return 1000 * seconds / step_count


def run_python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True).strip()


def measure_python_seconds(*arguments):
    start_time = time.perf_counter()
    run_python(*arguments)
    return time.perf_counter() - start_time


def print_command_table():
    print("| command | seconds |\n|---|--:|")
    print(f"| `import optim_ref` | {measure_python_seconds('-c', 'import optim_ref'):.2f} |")
    with tempfile.TemporaryDirectory() as output_directory:
        for command in COMMANDS:
            arguments = command.format(output_directory=output_directory).split()
            seconds = measure_python_seconds("-m", "optim_ref.cli", *arguments)
            label = command.partition(" --output")[0]
            print(f"| `optim-ref {label}` | {seconds:.2f} |", flush=True)


def print_feature_table():
    print("\n| feature | n = 1 | n = 10 |\n|---|--:|--:|")
    for name in FEATURES:
        cells = (run_python("-m", "benchmarks.scaling", name, n) for n in ("1", "10"))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_step_table():
    from optim_ref.catalogue import papers

    print("\n| ms a step | 6,617 parameters | 61,067 parameters |\n|---|--:|--:|")
    for name in papers():
        print(f"| {name} | {measure_step_ms(name, 50):.2g} | {measure_step_ms(name, 500):.2g} |")


if __name__ == "__main__":
    if sys.argv[1:]:  # a subprocess of print_feature_table
        measure_feature(*sys.argv[1:])
    else:
        print_command_table()
        print_feature_table()
        print_step_table()
