"""Time and memory of exact inference as networks grow past what general engines can do.

Each network runs in a fresh process, whose peak includes Python itself. The last column is the
largest difference from the same network with the units of each layer shuffled. Times are CPU
time, over all threads.
"""

import time
from functools import partial

import numpy as np
from harness import machine, peak_memory, run_capped
from networks import deep, dense, shallow, shuffled

import sbn_pgm as sbn

CASES = {
    **{f"deep d=8 s=4 j={j}": partial(deep, 8, 4, j) for j in (0, 4, 8)},
    "shallow d=6 s=4": partial(shallow, 6, 4),
    **{f"deep d=8 s=4 j={j}, eps 0.01": partial(deep, 8, 4, j, 0.01) for j in (0, 4, 8)},
    "shallow d=6 s=4, eps 0.01": partial(shallow, 6, 4, 0.01),
    **{f"dense 4-{m}-{m}-4": partial(dense, 4, m, m, 4) for m in (12, 14, 16)},
}


def measure(build) -> tuple:
    net = build()
    sbn.infer(dense(1, 1))  # The first call loads the engine.
    before, start = peak_memory(), time.process_time()
    probs = sbn.infer(net).probs
    seconds, peak = time.process_time() - start, peak_memory()
    difference = np.abs(sbn.infer(shuffled(net)).probs - probs).max()
    plan = sbn.plan(net)
    return sum(net.widths[1:-1]), plan.route, seconds, peak, peak - before, plan.memory, difference


def main() -> None:
    print(f"{machine()}. Deep networks are overlaid and eps is 1e-6 unless stated.\n")
    print("| Network | hidden units | route | time | process peak | added | planned | shuffled |")
    print("|---" * 8 + "|")
    for name, build in CASES.items():
        units, route, seconds, *sizes, difference = run_capped(measure, build, seconds=120)
        memory = " | ".join(f"{size / 2**20:.0f} MiB" for size in sizes)
        cells = name, f"{units:,}", route, f"{seconds:.2f} s", memory, f"{difference:.0e}"
        print("|", " | ".join(cells), "|", flush=True)
        if not difference < 1e-12:
            raise SystemExit("The shuffled network gave another answer.")


if __name__ == "__main__":
    main()
