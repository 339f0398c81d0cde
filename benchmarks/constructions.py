"""Sizes of the constructions, and the time and memory to build, infer and check the largest.

    python benchmarks/constructions.py [sizes] [lookup] [defaults] [checks]

Each network is built in a fresh process for a random target. Times are CPU time, over all threads,
and the peak is that of the whole process. The error is the largest distance from the target's rows.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import machine, peak_memory, run_capped

import sbn_pgm as sbn

SIZES = [(3, 3), (4, 2), (4, 4), (6, 4), (3, 7), (8, 4), (8, 8), (10, 8)]
LOOKUPS = [(8, 8), (10, 8), (10, 10), (11, 11), (21, 1), (0, 22)]
DEFAULTS = [(6, 4), (4, 10), (2, 12), (9, 9), (8, 12), (16, 4), (18, 2), (19, 1)]
MAX_INFERRED_BITS = 20


def timed(function: Callable[..., Any], *args: Any, **options: Any) -> tuple[Any, str]:
    start = time.process_time()
    return function(*args, **options), f"{time.process_time() - start:.2f} s"


def random_target(d: int, s: int) -> sbn.Kernel:
    return sbn.Kernel(np.random.default_rng(0).dirichlet(np.ones(2**s), 2**d))


def build_and_infer(d: int, s: int, method: str) -> list[str]:
    target = random_target(d, s)
    net, building = timed(sbn.construct, target, method)
    inferring = error = ""
    if d + s <= MAX_INFERRED_BITS:
        kernel, inferring = timed(sbn.infer, net)
        if not (distance := kernel.distance(target)) <= net.error_bound <= 1e-9:
            raise AssertionError(f"The error is {distance}, and its bound {net.error_bound}.")
        error = f"{distance:.0e}"
    peak = f"{peak_memory() / 2**30:.2f} GiB"
    return [str(net.construction), f"{sum(net.widths[1:-1]):,}", building, inferring, peak, error]


def build_and_check(d: int, s: int, method: str) -> list[str]:
    from sbn_adapters import cross_check

    report, checking = timed(cross_check, sbn.construct(random_target(d, s), method))
    engines = [f"{row.status}, {row.method}" if row.method else row.status for row in report.rows]
    return [method, *engines[1:], str(report.ok), checking, f"{peak_memory() / 2**30:.2f} GiB"]


def print_sizes() -> None:
    columns = []
    for d, s in SIZES:
        table = sbn.sizes(d, s)
        kinds = table.schedule.fillna(table.method)
        units, depths = table.units.groupby(kinds).min(), table[table.j == 0].set_index("schedule")
        columns.append(
            {f"units, {kind}": units[kind] for kind in ("overlaid", "packed", "star", "shallow")}
            | {"units, lookup": units["lookup"], "units, lower bound": table.min_units[0]}
            | {f"layers at j = 0, {kind}": depth for kind, depth in depths.depth.items()}
        )
    print_header("(d, s)", *map(str, SIZES))
    for name in columns[0]:
        print_row(name, *(f"{column[name]:,}" for column in columns))


def print_measured(measure: Callable[..., list[str]], cases: list[Any], method: str) -> None:
    for d, s in cases:
        print_row(f"({d}, {s})", *run_capped(measure, d, s, method, seconds=900))


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parts = sys.argv[1:] or ["sizes", "lookup", "defaults", "checks"]
    print(machine())
    if "sizes" in parts:
        print_sizes()
    for part, cases, method in ("lookup", LOOKUPS, "lookup"), ("defaults", DEFAULTS, "deep"):
        if part in parts:
            print_header("(d, s)", "construction", "units", "build", "infer", "peak", "error")
            print_measured(build_and_infer, cases, method)
    if "checks" in parts:
        print_header("(d, s)", "method", "pgmpy", "Pyro", "ok", "time", "peak")
        print_measured(build_and_check, [(3, 3), (8, 8)], "lookup")
        print_measured(build_and_check, DEFAULTS, "deep")


if __name__ == "__main__":
    main()
