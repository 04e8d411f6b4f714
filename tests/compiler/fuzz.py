"""Compare every backend on many generated rules, save the failing rules, and print counts.

python -m tests.compiler.fuzz --count 10000 --seed 0
python -m tests.compiler.fuzz --replay _build/fuzz/*.py --minimize
"""

import argparse
import gc
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.compiler.backends import BACKENDS
from tests.compiler.comparison import Report, compare_case, draw_cases, format_failure
from tests.compiler.minimization import minimize_case
from tests.compiler.rule_case import RuleCase


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--count", type=int, default=1000, help="number of rules to generate")
    add("--seed", type=int, default=0)
    add("--replay", type=Path, nargs="+", help="saved rules to run in place of generated ones")
    add("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    add("--numba-interval", type=int, default=100, help="run numba_sweep on one rule in N")
    add("--minimize", action="store_true", help="shrink each failing rule before saving it")
    add("--output-directory", type=Path, default=Path("_build/fuzz"))
    return parser.parse_args()


def main():
    arguments, report = parse_arguments(), Report()
    if arguments.replay:
        cases = {x.stem: RuleCase.parse_module(x.read_text("utf-8")) for x in arguments.replay}
    else:
        drawn_cases = enumerate(draw_cases(arguments.count, arguments.seed))
        cases = {f"seed{arguments.seed}_rule{index}": case for index, case in drawn_cases}
    intervals = {"numba_sweep": arguments.numba_interval}
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as directory:
        for number, (name, case) in enumerate(cases.items(), start=1):
            backend_names = report.select_backends(arguments.backends, intervals)
            outcomes = compare_case(case, backend_names, Path(directory))
            report.add_case(case, outcomes)
            if failures := [outcome for outcome in outcomes if outcome.status == "failed"]:
                path = arguments.output_directory / f"{name}.py"
                print(path, "; ".join(f"{x.stage}: {x.kind}" for x in failures), flush=True)
                if arguments.minimize:
                    case, *failures = minimize_case(case, failures[0], Path(directory))
                path.write_text(format_failure(case, failures), "utf-8")
            if number % 100 == 0:  # the compiler's caches only grow, so do not scan them again
                gc.collect()
                gc.freeze()
    print(report.format_counts())
    return int(report.rule_counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
