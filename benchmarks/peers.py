"""p(y|x) and samples from pgmpy and pyAgrum, for networks of binary variables with a uniform prior.

Each function builds the peer's model, which is not timed, and returns (seconds, result).
"""

import time

import numpy as np
import pandas as pd
from harness import best_time

import sbn_adapters
import sbn_pgm as sbn
from sbn_pgm.model.coding import bit_table

PGMPY_SETTINGS = ("greedy", "layer by layer")
PYAGRUM_SETTINGS = ("joint target", "evidence per input")


def _names(net: sbn.Network) -> tuple[list[str], list[str]]:
    return [str(v.name) for v in net.inputs], [str(v.name) for v in net.outputs]


def pgmpy_table(net: sbn.Network, setting: str) -> tuple[float, np.ndarray]:
    model = sbn_adapters.to_pgmpy(net)  # Loads pgmpy, without its deprecation warnings.
    from pgmpy.inference import VariableElimination

    x, y = _names(net)
    order = setting if setting == "greedy" else list(net.hidden_names)
    engine = VariableElimination(model)

    def table() -> np.ndarray:
        joint = engine.query(x + y, elimination_order=order, show_progress=False)
        values = joint.values.transpose([joint.variables.index(name) for name in x + y])
        return values.reshape(2**net.d, -1) * 2**net.d

    return best_time(table)


def pyagrum_model(net: sbn.Network):
    import pyagrum as gum
    from scipy.special import expit

    x, y = _names(net)
    names, model = [*x, *net.hidden_names, *y], gum.BayesNet()
    for name in names:
        model.add(gum.RangeVariable(name, "", 0, 1))
    for name in x:
        model.cpt(name).fillWith([0.5, 0.5])
    wiring = net.wiring
    for unit in range(net.d, wiring.units):
        edges = np.flatnonzero(wiring.children == unit)
        for parent in wiring.parents[edges]:
            model.addArc(names[parent], names[unit])
        # pyAgrum's tables vary the child fastest, then the parents in the order of their arcs.
        logits = bit_table(len(edges)) @ net.parameters[edges[::-1]]
        logits = logits + net.parameters[wiring.bias_index(unit)]
        model.cpt(names[unit]).fillWith(expit(np.outer(logits, [-1, 1])).ravel().tolist())
    return model


def pyagrum_table(net: sbn.Network, setting: str) -> tuple[float, np.ndarray]:
    import pyagrum as gum

    model = pyagrum_model(net)
    x, y = _names(net)

    def joint(engine, names: list[str]) -> np.ndarray:
        return engine.jointPosterior(set(names)).reorganize(names[::-1]).toarray().ravel()

    def table() -> np.ndarray:
        engine = gum.LazyPropagation(model)
        if setting == "joint target":
            engine.addJointTarget(set(x + y))
            return joint(engine, x + y).reshape(2**net.d, -1) * 2**net.d
        engine.addJointTarget(set(y))
        rows = []
        for bits in bit_table(net.d).tolist():
            engine.updateEvidence(dict(zip(x, bits, strict=True)))
            rows.append(joint(engine, y))
        return np.array(rows)

    return best_time(table)


def pyagrum_samples(net: sbn.Network, count: int) -> tuple[float, np.ndarray]:
    """The time to draw `count` samples, and the mean of each output in them."""
    import pyagrum as gum

    model = pyagrum_model(net)  # The generator does not keep it alive.
    generator = gum.BNDatabaseGenerator(model)
    seconds, _ = best_time(lambda: generator.drawSamples(count))
    order = list(generator.varOrderNames())
    columns = [order.index(name) for name in _names(net)[1]]
    draws = [[generator.samplesAt(row, column) for column in columns] for row in range(count)]
    return seconds, np.mean(draws, axis=0)


def pyagrum_posteriors(
    model, rows: pd.DataFrame, target: str, seconds: float = 0.3
) -> tuple[float, np.ndarray]:
    """The CPU time on one thread that p(target | row) would take for all `rows`, and the answers
    for the first rows, as many as take `seconds`. The rows hold positions, with −1 in a gap."""
    import pyagrum as gum

    engine, names = gum.LazyPropagation(model), [str(name) for name in rows.columns]
    engine.setNumberOfThreads(1)
    engine.addTarget(target)
    cells = (zip(names, row.tolist(), strict=True) for row in rows.to_numpy())
    records = ({name: cell for name, cell in row if cell >= 0} for row in cells)
    # Evidence that changes only its values keeps the junction tree; gaps need it set anew.
    observe = engine.updateEvidence if (rows >= 0).all(axis=None) else engine.setEvidence
    posteriors, times = [], []
    for evidence in records:
        observe(evidence)
        posteriors.append(engine.posterior(target).toarray())
        times.append(time.process_time())
        if times[-1] - times[0] > seconds:
            break
    # The first row builds the junction tree, and is not timed.
    return (times[-1] - times[0]) / (len(times) - 1) * len(rows), np.array(posteriors)
