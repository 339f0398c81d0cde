"""The whole of p(y|x), and sampling, against plain NumPy, pgmpy and pyAgrum on the same networks.

Every figure comes from a process of its own, because the libraries' thread pools slow each other.
"""

import argparse
import sys
from functools import partial

import numpy as np
import peers
from harness import GaveUp, best_time, machine, run_capped
from networks import deep, dense
from numpy_peer import numpy_table

import sbn_pgm as sbn
from sbn_pgm.inference.exact.layers import sections

CASES = {
    "deep d=3 s=3 j=0": partial(deep, 3, 3, 0),
    "deep d=4 s=4 j=0": partial(deep, 4, 4, 0),
    "deep d=4 s=4 j=2": partial(deep, 4, 4, 2),
    "dense 8-10-10-8": partial(dense, 8, 10, 10, 8),
    "dense 8-12-12-8": partial(dense, 8, 12, 12, 8),
}
PEERS = ("NumPy", "pgmpy", "pyAgrum")
MAX_NUMPY_WIDTH = 13
SAMPLES = 20_000


def our_table(net: sbn.Network) -> tuple[float, np.ndarray]:
    return best_time(lambda: sbn.infer(net).probs)


def our_first_table(net: sbn.Network) -> tuple[float, np.ndarray]:
    """The time without what the engine remembers of a small wiring that it has met before."""

    def first_call() -> np.ndarray:
        sections._remembered.cache_clear()
        return sbn.infer(net).probs

    return best_time(first_call, budget=0.5)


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


def peer_calls(peer: str, net: sbn.Network) -> list[tuple]:
    """A function and its arguments for each of the peer's settings."""
    if peer == "pgmpy":
        return [(peers.pgmpy_table, net, setting) for setting in peers.PGMPY_SETTINGS]
    if peer == "pyAgrum":
        return [(peers.pyagrum_table, net, setting) for setting in peers.PYAGRUM_SETTINGS]
    layers = [(weight.toarray(), bias) for weight, bias in net.layers]
    return [(numpy_table, layers)] if max(net.widths) <= MAX_NUMPY_WIDTH else []


def peer_cell(peer: str, net: sbn.Network, ours: float, expected: np.ndarray, cap: float) -> str:
    """The peer's least time over its settings, and its ratio to ours; or why none finished."""
    times, reasons = [], set()
    for call in peer_calls(peer, net):
        try:
            time, table = run_capped(*call, seconds=cap)
        except GaveUp as reason:
            reasons.add(str(reason)[:24])
            continue
        if not (difference := np.abs(table - expected).max()) < 1e-12:
            sys.exit(f"{peer} differs from us by {difference:.1e}")
        times.append(time)
    if not times:
        return " / ".join(sorted(reasons)) or "too wide"
    return f"{milliseconds(min(times))} ({min(times) / ours:.1f}×)"


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.{int(seconds < 0.1)}f} ms"


def print_rate(seconds: float) -> None:
    """Our rate on 8-12-12-8, counting only its two matrix products."""
    rate = 2 * 2**8 * (2**24 + 2**20) / seconds
    peaks = {library: run_capped(product_rate, library) for library in ("NumPy", "torch")}
    listed = " and ".join(f"{peak / 1e9:.0f} in {name}" for name, peak in peaks.items())
    print(
        f"\nDense 8-12-12-8 runs at {rate / 1e9:.0f} GFLOP/s. A plain matrix product reaches "
        f"{listed}, so that is {rate / max(peaks.values()):.0%} of the faster."
    )


def print_sampling(cap: float) -> None:
    net = deep(4, 4, 0)
    ours, our_means = run_capped(our_samples, net)
    theirs, their_means = run_capped(peers.pyagrum_samples, net, SAMPLES, seconds=cap)
    if np.abs(our_means - their_means).max() > 5 * np.sqrt(0.5 / SAMPLES):
        sys.exit(f"The samples' means differ: {our_means} against {their_means}")
    print(
        f"{SAMPLES:,} samples of deep d=4 s=4 j=0: sbn_pgm {milliseconds(ours)}, "
        f"pyAgrum {milliseconds(theirs)} ({theirs / ours:.1f}×)."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="the cap on each peer's process")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    print(f"{machine()}. Every finished answer is checked against ours to 1e-12.\n")
    print("|", " | ".join(["Network", "sbn_pgm", "On a new wiring", *options.peers]), "|")
    print("|---" * (3 + len(options.peers)) + "|")
    times = {}
    for name, build in CASES.items():
        net = build()
        times[name], table = run_capped(our_table, net)
        cells = [
            peer_cell(peer, net, times[name], table, options.seconds) for peer in options.peers
        ]
        ours = map(milliseconds, (times[name], run_capped(our_first_table, net)[0]))
        print("|", " | ".join([name, *ours, *cells]), "|", flush=True)
    print_rate(times["dense 8-12-12-8"])
    if "pyAgrum" in options.peers:
        print_sampling(4 * options.seconds)


if __name__ == "__main__":
    main()
