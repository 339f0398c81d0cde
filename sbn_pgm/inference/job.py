"""A prediction in progress: one question about some rows, and what the routes have answered."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.inference.completion import has_real_gaps
from sbn_pgm.inference.exact.elimination import Findings, Goal
from sbn_pgm.inference.exact.planning import Device, Tick
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Ints, as_run
from sbn_pgm.model.coding import MISSING

__all__ = ["BATCH_VALUES", "MAX_VALUES", "STANDARD_ERROR", "Job", "split"]

BATCH_VALUES = 2**21
"""The values in the largest array of one batch of rows, unless a single row needs more."""
MAX_VALUES = 2**25
"""The most values in the largest array of a single row."""
STANDARD_ERROR = 0.01
"""A row is drawn again, and more often, until none of its cells has a larger standard error."""


@dataclass
class Job:
    """The arguments of `predict_arrays` for some distinct rows, and the `values` to fill in."""

    net: Network
    findings: Findings
    index: pd.Index
    asked: Ints
    values: Any
    goal: Goal
    samples: int
    entropy: int
    device: Device
    limits: dict[str, Any]
    tick: Tick

    def __post_init__(self) -> None:
        net, count = self.net, len(self.findings)
        self.variables: tuple[Any, ...] = tuple(map(net.graph.variable, self.asked))
        self.x, evidence = np.hsplit(self.findings.values, [len(net.inputs)])
        self.has_evidence: Any = ~np.isnan(evidence).all(axis=1)
        self.must_draw = has_real_gaps(net.encoding, net.compact_prior, self.x)
        self.is_open, self.is_guessed = np.ones(count, dtype=bool), np.zeros(count, dtype=bool)
        """The rows without a final answer, and those whose mode is only the best that was found."""
        self.errors = np.zeros(count)
        """The largest standard error in each row."""

    def positions(self, rows: Ints, nodes: Ints) -> Ints:
        """Rows × discrete nodes: what the rows observe, and else `MISSING`."""
        positions = np.full((len(rows), len(nodes)), MISSING)
        _, places, columns = np.intersect1d(nodes, self.findings.nodes, return_indices=True)
        positions[:, places] = np.fmax(self.findings.values[np.ix_(rows, columns)], MISSING)
        return positions

    def answer(self, rows: Ints, posterior: Any) -> None:
        """Store what the goal wants of the rows' exact `Mixture` or `Table`."""
        if self.goal is Goal.MODE:
            self.store(rows, *posterior.mode())
        else:
            self.store(
                rows, posterior.joint() if self.goal is Goal.JOINT else posterior.marginals()
            )

    def store(self, rows: Ints, values: Any, is_final: Any = True, errors: Any = 0) -> None:
        """Take the values of some rows."""
        self.values[as_run(rows)], self.errors[rows] = values, errors
        self.is_open[rows] = self.is_guessed[rows] = np.logical_not(is_final)
        self.tick(len(rows))


def split(rows: Ints, values_per_row: float) -> list[Ints]:
    """The rows in batches of a bounded number of values."""
    span = max(1, int(BATCH_VALUES // values_per_row))
    return [rows[start : start + span] for start in range(0, len(rows), span)]
