"""The whole of p(y|x), and sampling, against pgmpy and pyAgrum on the same networks."""

import argparse
import sys
from functools import partial

import numpy as np
import peers
from harness import GaveUp, best_time, machine, run_capped
from networks import deep, dense

import sbn_pgm as sbn

CASES = (
    ("deep d=3 s=3 j=0", partial(deep, 3, 3, 0), 3),
    ("deep d=4 s=4 j=0", partial(deep, 4, 4, 0), 60),
    ("deep d=4 s=4 j=2", partial(deep, 4, 4, 2), 8),
    ("dense 8-10-10-8", partial(dense, 8, 10, 10, 8), 20),
    ("dense 8-12-12-8", partial(dense, 8, 12, 12, 8), 8),
)
SAMPLES = 20_000


def our_table(net: sbn.Network) -> tuple[float, np.ndarray]:
    sbn.infer(dense(1, 1))  # Loading torch is not inference.
    return best_time(lambda: sbn.infer(net).probs)


def our_samples(net: sbn.Network) -> tuple[float, np.ndarray]:
    # The peer keeps every unit, so we do too.
    seconds, frame = best_time(lambda: sbn.sample(net, SAMPLES, seed=0, hidden=True))
    return seconds, frame[[v.name for v in net.outputs]].mean().to_numpy()


def product_rate(library: str) -> float:
    """Floating-point operations a second in a large float64 matrix product."""
    matrix = np.random.default_rng(0).random((2048, 2048))
    if library == "torch":
        import torch

        matrix = torch.from_numpy(matrix)
    return 2 * 2048**3 / best_time(lambda: matrix @ matrix)[0]


def best_setting(function, settings, net, ours: np.ndarray, seconds: float) -> tuple[float, str]:
    """The peer's least time over its settings (infinite if none finished), and that as text."""
    times, reasons = [], set()
    for setting in settings:
        try:
            time, table = run_capped(function, net, setting, seconds=seconds)
        except GaveUp as reason:
            reasons.add(str(reason)[:24])
            continue
        if not np.abs(table - ours).max() < 1e-12:
            sys.exit(f"{function.__name__} differs from us by {np.abs(table - ours).max():.1e}")
        times.append(time)
    return (min(times), f"{min(times):.3g} s") if times else (np.inf, " / ".join(sorted(reasons)))


def verdict(ratio: float, goal: float) -> str:
    return f"{goal}× {'met' if goal <= ratio < np.inf else 'NOT MET'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="the cap on each peer's process")
    seconds = parser.parse_args().seconds
    print(f"{machine()}. Every finished answer is checked against ours to 1e-12.\n")
    print("| Network | pgmpy | pyAgrum | sbn_pgm | ratio to the faster | goal |")
    print("|---|---|---|---|---|---|")
    for name, build, goal in CASES:
        net = build()
        ours, table = run_capped(our_table, net)
        pgmpy = best_setting(peers.pgmpy_table, peers.PGMPY_SETTINGS, net, table, seconds)
        pyagrum = best_setting(peers.pyagrum_table, peers.PYAGRUM_SETTINGS, net, table, seconds)
        ratio = min(pgmpy[0], pyagrum[0]) / ours
        cells = (name, pgmpy[1], pyagrum[1], f"{ours:.3g} s", f"{ratio:.1f}×", verdict(ratio, goal))
        print("|", " | ".join(cells), "|", flush=True)

    rate = 2 * 2**8 * (2**24 + 2**20) / ours
    peak = max(run_capped(product_rate, library) for library in ("numpy", "torch"))
    print(
        f"\n{name}: {rate / 1e9:.0f} GFLOP/s, {rate / peak:.2f} of the {peak / 1e9:.0f} GFLOP/s "
        f"of a plain matrix product; goal {verdict(rate / peak, 0.5)}"
    )

    net = deep(4, 4, 0)
    ours, our_means = run_capped(our_samples, net)
    theirs, their_means = run_capped(peers.pyagrum_samples, net, SAMPLES, seconds=4 * seconds)
    if np.abs(our_means - their_means).max() > 5 * np.sqrt(0.5 / SAMPLES):
        sys.exit(f"The samples' means differ: {our_means} against {their_means}")
    print(
        f"{SAMPLES:,} samples of deep d=4 s=4 j=0: pyAgrum {theirs:.3g} s, sbn_pgm {ours:.3g} s, "
        f"{theirs / ours:.1f}×; goal {verdict(theirs / ours, 20)}"
    )


if __name__ == "__main__":
    main()
