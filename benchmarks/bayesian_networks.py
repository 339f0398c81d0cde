"""Whole Bayesian networks: their size, and their answers beside pyAgrum's and pgmpy's.

    python benchmarks/bayesian_networks.py [--parts six others query] [--only alarm ...]

A row of the first two parts is a root's posterior for 10,000 rows of evidence on every leaf.
pyAgrum's time is for as many of those rows as it answers in `--seconds`, scaled up. All times are
CPU time. The networks are those that ship with pgmpy; posteriors.py has sparse logistic graphs.
"""

import argparse
import time
from importlib.resources import files

import numpy as np
import pyagrum as gum
from harness import machine
from peers import pyagrum_posteriors
from threadpoolctl import threadpool_limits

import sbn_pgm as sbn
from sbn_adapters import construct_from_pgmpy, read_model

ROWS = 10_000
MOST_UNITS = {
    "child": 170,
    "alarm": 277,
    "insurance": 408,
    "hepar2": 453,
    "win95pts": 225,
    "hailfinder": 954,
}
OTHERS = ["sachs", "water", "andes", "pathfinder", "pigs", "mildew"]


def timed(function, repeats=1):
    """The least CPU time of some calls, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return min(times), result


def shipped(name):
    return read_model(files("pgmpy.utils") / "example_models" / f"{name}.bif.gz")


def stock_model(cpds):
    """A model of pgmpy's own class, with pgmpy's own inference."""
    from pgmpy.models import DiscreteBayesianNetwork

    model = DiscreteBayesianNetwork()
    model.add_nodes_from(cpd.variable for cpd in cpds)
    model.add_edges_from((parent, cpd.variable) for cpd in cpds for parent in cpd.variables[1:])
    model.add_cpds(*cpds)
    return model


def pyagrum_model(model):
    peer = gum.BayesNet()
    for cpd in model.cpds:
        peer.add(gum.RangeVariable(cpd.variable, "", 0, int(cpd.variable_card) - 1))
    for cpd in model.cpds:
        for parent in cpd.variables[1:]:
            peer.addArc(parent, cpd.variable)
        # pyAgrum's tables vary the child fastest, then the parents in the order of their arcs.
        peer.cpt(cpd.variable).fillWith((cpd.values / cpd.values.sum(0)).T.ravel().tolist())
    return peer


def question(net, model):
    """The root with the most children, and rows of the leaves."""
    root = max(sorted(model.get_roots()), key=model.out_degree)
    leaves = [leaf for leaf in model.get_leaves() if leaf != root]
    return root, sbn.sample(net, ROWS, seed=0)[leaves]


def diagnose(name, seconds):
    """Print one row, and return how many times faster the first call is."""
    model = shipped(name)
    built, net = timed(lambda: construct_from_pgmpy(model))
    root, rows = question(net, model)

    def ours():
        return sbn.predict_proba(net, rows, variables=[root], given=list(rows))

    first, answer = timed(ours)
    again = timed(ours, 3)[0] if first < 1 else first
    states = model.states
    positions = rows.apply(lambda column: column.map(states[column.name].index))
    peer, expected = pyagrum_posteriors(pyagrum_model(model), positions, root, seconds)
    gap = np.abs(answer.to_numpy()[: len(expected)] - expected).max()
    print(
        f"{name:10} {len(net.outputs):5,} {len(net.hidden):6,} {MOST_UNITS.get(name, ''):>5} "
        f"{net.error_bound:6.0e} {built:7.2f} {first:7.3f} {again:7.3f} {peer:9.1f} "
        f"{peer / first:6.0f}× {peer / again:6.0f}× {gap:6.0e}",
        flush=True,
    )
    return peer / first


def one_query():
    from pgmpy.inference import VariableElimination

    model = stock_model(shipped("alarm").cpds)
    engine = VariableElimination(model)
    root, rows = question(construct_from_pgmpy(model), model)
    row = rows.iloc[0].to_dict()
    for evidence in row, {name: row[name] for name in ("BP", "CVP")}, {}:
        net = construct_from_pgmpy(model)
        first, _ = timed(lambda: sbn.query(net, root, evidence))  # noqa: B023
        again, _ = timed(lambda: sbn.query(net, root, evidence), 20)  # noqa: B023
        peer, _ = timed(lambda: engine.query([root], evidence, show_progress=False), 20)  # noqa: B023
        print(
            f"alarm, {len(evidence):2} given: first {first * 1e3:.2f} ms, then {again * 1e3:.2f} "
            f"ms; pgmpy {peer * 1e3:.2f} ms; {peer / again:.1f}× (goal 1×)"
        )


def main():
    parts = ["six", "others", "query"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--only", nargs="+", default=[], help="these networks, and nothing else")
    parser.add_argument("--seconds", type=float, default=0.5, help="for pyAgrum, on each network")
    options = parser.parse_args()
    parts, seconds = [] if options.only else options.parts, options.seconds
    print(machine())
    print("network    nodes  units  goal  bound", end=" ")
    print("build s first s  then s pyAgrum s   first    then    gap")
    if "six" in parts:
        ratios = [diagnose(name, seconds) for name in MOST_UNITS]
        print(f"least {min(ratios):.0f}× (goal 15×), median {np.median(ratios):.0f}× (goal 50×)")
    for name in OTHERS if "others" in parts else options.only:
        diagnose(name, seconds)
    if "query" in parts:
        one_query()


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
