"""One row of p(y|x) by pgmpy's VariableElimination, on networks too wide for plain tables.

Times are CPU seconds. The last two networks show how they grow with the number of units.
"""

import sys
import time

import numpy as np
from harness import GaveUp, machine, peak_memory, run_capped

import sbn_pgm as sbn

CASES = (("shallow", 3, 3, None), ("shallow", 3, 4, None), ("deep", 4, 4, 4), ("deep", 6, 3, 6))
CASES += (("deep", 7, 3, 4), ("deep", 10, 3, 7))
SECONDS, MEMORY, TOLERANCE = 60, 2 * 10**9, 1e-12


def last_row(net: sbn.Network) -> tuple[np.ndarray, int, int, float, float, int]:
    """The row, the nodes, their most states, the seconds to export and to query, and the memory."""
    from sbn_adapters.pgmpy import elimination_order, to_pgmpy

    # isort: split
    from pgmpy.inference import VariableElimination

    start = time.process_time()
    model = to_pgmpy(net)
    order = elimination_order(model)
    exported = time.process_time()
    outputs, evidence = [v.name for v in net.outputs], {v.name: 1 for v in net.inputs}
    factor = VariableElimination(model).query(
        outputs, evidence, elimination_order=order, show_progress=False
    )
    row = factor.values.transpose([factor.variables.index(name) for name in outputs]).ravel()
    queried, states = time.process_time(), max(model.get_cardinality().values())
    return row, len(model), states, exported - start, queried - exported, peak_memory()


def main() -> int:
    print(machine())
    print("| Network | Parents of an output | Nodes | Most states | Export | Query ", end="")
    print("| Process memory | Difference |\n" + "|---" * 8 + "|")
    missed = False
    for method, d, s, j in CASES:
        target = sbn.Kernel(np.random.default_rng(0).dirichlet(np.ones(2**s), 2**d))
        net = sbn.construct(target, method) if j is None else sbn.construct(target, method, j=j)
        name = f"{method} d={d} s={s}" + ("" if j is None else f" j={j}")
        try:
            row, nodes, states, export, query, memory = run_capped(
                last_row, net, seconds=SECONDS, memory=MEMORY
            )
        except GaveUp as error:
            print(f"| {name} | gave up: {error} |")
            missed = True
            continue
        # In a child too, so that this process stays small: a child's peak starts from its parent's.
        difference = np.abs(row - run_capped(sbn.infer, net).probs[-1]).max()
        parents = np.diff(net.layers[-1].weight.indptr).max()
        print(
            f"| {name} | {parents} | {nodes} | {states} | {export:.2f} s | {query:.2f} s "
            f"| {memory / 1e9:.2f} GB | {difference:.0e} |"
        )
        missed |= not difference <= TOLERANCE
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
