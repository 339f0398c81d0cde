"""Weighted draws of what is unknown in some rows: their open inputs and unobserved nodes."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit

from sbn_pgm.inference.exact.elimination import Findings
from sbn_pgm.inference.exact.planning import Tick, checked_device
from sbn_pgm.inference.sampling.forward import ForwardSampler
from sbn_pgm.inference.sampling.inputs import fill_from_prior, floored_log
from sbn_pgm.inference.sampling.particles import Particles
from sbn_pgm.inference.sampling.schedules import Path
from sbn_pgm.inference.threads import in_threads
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints, as_run
from sbn_pgm.model.coding import MISSING
from sbn_pgm.model.uniforms import Uniforms

if TYPE_CHECKING:
    from sbn_pgm.inference.sampling.annealing import Annealer

__all__ = ["KEEP_NOTHING", "KEEP_STATES", "Evidence", "Recorder", "forward_cost"]

_STEP_WORK = 2e6, 2e7
"""The least and the most work in one step of a job's chains: 0.3 and 3 milliseconds."""
_JOB_WORK = 2e10
"""The most work in a job, a few seconds, since Ctrl-C cannot stop a job that has started."""
_JOB_VALUES = 2**18
"""The most values in one layer of a job's chains."""


class Recorder(NamedTuple):
    """What to keep of each particle."""

    read: Callable[[np.ndarray], np.ndarray]
    """From an array of `Evidence.state_type` to an entry for each state."""
    reads: int = 1
    """A chain goes on after its annealing, and is read this many times in all."""


KEEP_STATES, KEEP_NOTHING = Recorder(np.copy), Recorder(lambda states: np.zeros((len(states), 0)))


def forward_cost(net: Network) -> float:
    """The work of one forward draw, in the units of `Moves.cost`."""
    return net.wiring.connections / 4 + 150 * net.wiring.units


class Evidence:
    """What is known in some rows, and the ways to draw the rest.

    Args:
        net: The network.
        findings: The rows. A node with soft evidence is observed in none of them.
        asked: The nodes to draw even where they lead to no evidence; by default all.
        device: A torch device for the matrix products of the chains.
    """

    def __init__(
        self,
        net: Network,
        findings: Findings,
        asked: Sequence[int] | Ints | None = None,
        device: Any = None,
    ) -> None:
        graph, (nodes, values) = net.graph, (findings.nodes, findings.values)
        self.net, self._device = net, None if device is None else checked_device(device)
        self.x: Floats = np.full((len(values), graph.first_hidden), np.nan)
        """The input values, rows × inputs, with NaN for a gap."""
        is_input = nodes < graph.first_hidden
        self.x[:, nodes[is_input]] = values[:, is_input]
        is_seen = ~is_input & ~np.isnan(values).all(axis=0) & (graph.sizes[nodes] > 1)
        self.likelihoods = {n: w for n, w in findings.likelihoods.items() if len(w) > 1}
        self._seen, known = nodes[is_seen], np.nan_to_num(values[:, is_seen], nan=MISSING)
        self.witnesses: Ints = np.append(self._seen, [*self.likelihoods]).astype(np.int64)
        """The nodes that some row observes, other than inputs, and those with soft evidence."""
        self.relevant = graph.ancestors(self.witnesses)
        """For each node, whether it is a witness or leads to one."""
        self.has_evidence = (known != MISSING).any(axis=1) | bool(self.likelihoods)
        """For each row, whether more than inputs is known. If not, forward draws are exact."""
        self._asked = None if asked is None else np.append(self.witnesses, asked).astype(np.int64)
        self.forward = ForwardSampler(net, None, self._asked)
        self._known = known.astype(self.forward.dtype)
        self.state_type = np.dtype(
            [("x", "f8", self.x.shape[1:]), ("positions", self.forward.dtype, (graph.node_count,))]
        )
        """The input values of one draw, and the position of each discrete node."""

    @property
    def sweep_cost(self) -> float:
        """The work of one sweep of one chain, in the units of `Moves.cost`."""
        return self._annealer.cost

    @property
    def rarest_input(self) -> float:
        """The least probability, other than 0, that the prior gives a state of an open input."""
        is_open = np.isnan(self.x[:, ~self.net.encoding.is_real]).sum(axis=0) > 0
        marginals = compress(self.net.compact_prior.marginals, is_open) if is_open.any() else ()
        return min((probs[probs > 0].min() for probs in marginals), default=1.0)

    def roles(self, nodes: Ints) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which relevant `nodes` lead to a row's own evidence, and which of those it leaves free.

        Both are rows × nodes, with a single row if all rows have the same gaps.
        """
        graph, gaps = self.net.graph, self._known == MISSING
        places = np.zeros(graph.node_count, np.int64)
        places[nodes] = np.arange(len(nodes))
        observed = np.zeros((len(gaps) if gaps.any() else 1, len(nodes)), dtype=bool)
        observed[:, places[self._seen]] = ~gaps[: len(observed)]
        # Nodes before the first gap are taken to lead to evidence. A chain draws them rightly even
        # if they do not, and the layers of a network then need no search.
        first_gap = graph.depths[self._seen[gaps.any(axis=0)]].min(initial=2**62)
        is_late = graph.depths[nodes] >= first_gap
        present = observed | ~is_late | np.isin(nodes, [*self.likelihoods])
        late, edges = present[:, is_late], graph.edges[nodes[is_late]][:, nodes[is_late]]
        while (found := late @ edges & ~late).any():
            late |= found
        present[:, is_late] = late
        return present, present & ~observed

    def draw(
        self,
        rows: Ints,
        path: Path,
        steps: int,
        rng: np.random.Generator,
        recorder: Recorder = KEEP_NOTHING,
        tick: Tick = float,
    ) -> Particles:
        """A particle for each of the ascending `rows`, annealed in `steps` sweeps.

        Their weights have the mean p(the row's evidence | its given inputs). `tick` is told of the
        sweeps as they are done.
        """

        def work(span: slice, rng: np.random.Generator) -> Particles:
            states, (read, reads) = self._start(rows[span], rng), recorder
            if path.anneals:
                logs, surprises = self._run(rows[span], states, path, steps, rng)
            else:
                logs, surprises = self._fill(states, self.forward.with_rng(rng), path)
            records = [read(states)]
            for _ in range(reads - 1 if path.anneals else 0):
                self._run(rows[span], states, None, -(-steps // (2 * reads)), rng)
                records.append(read(states))
            tick(len(states) * steps)
            return Particles(rows[span], logs, surprises, np.stack(records, 1))

        # A job of forward draws is a single step, so it must be larger to repay its setting up.
        cost = self.sweep_cost if path.anneals else forward_cost(self.net) / 4
        return Particles.join(self._in_jobs(work, len(rows), cost, steps, rng))

    def draw_alike(self, count: int, entropy: int) -> tuple[np.ndarray, Floats]:
        """Forward draws, rows × `count`, and their log weights. All rows take the same random
        numbers, which depend on the `entropy` alone."""

        def numbers(stream: int, keys: Ints) -> Floats:
            distinct, places = np.unique(keys, return_inverse=True)
            rngs = (np.random.default_rng([entropy, stream, key]) for key in distinct.tolist())
            return np.reshape([rng.random(count) for rng in rngs], (-1, count))[places]

        states = self._start(np.arange(len(self.x)).repeat(count), partial(numbers, 0))
        logs = self._fill(states, self.forward, Path.FORWARD, partial(numbers, 1))[0]
        return states.reshape(-1, count), logs.reshape(-1, count)

    def advance(
        self, rows: Ints, states: np.ndarray, sweeps: int, rng: np.random.Generator
    ) -> None:
        """Move `states` in place by more sweeps under the posterior of their `rows`."""

        def work(span: slice, rng: np.random.Generator) -> None:
            self._run(rows[span], states[span], None, sweeps, rng)

        self._in_jobs(work, len(rows), self.sweep_cost, sweeps, rng)

    def _start(self, rows: Ints, rng: np.random.Generator | Uniforms) -> np.ndarray:
        """States with the observed nodes, and with their open inputs drawn from the prior."""
        states = np.empty(len(rows), self.state_type)
        states["x"], states["positions"] = fill_from_prior(self.net, self.x, rows, rng), MISSING
        states["positions"][:, self._seen] = self._known[rows]
        return states

    def _fill(
        self,
        states: np.ndarray,
        forward: ForwardSampler,
        path: Path | None = None,
        shared: Uniforms | None = None,
    ) -> tuple[Floats, Floats]:
        """Draw the `MISSING` nodes of `states` in place, and return their log weights on a path
        without annealing, and their surprises."""
        x, positions = states["x"], states["positions"]
        discrete = as_run(np.flatnonzero(~self.net.encoding.is_real))
        positions[:, discrete] = x[:, discrete]
        logs, surprises, clip = np.zeros(len(x)), np.zeros(len(x)), np.inf
        if path == Path.CLIPPED:
            seen_units = len(self.net.graph.units_of(self._seen))
            clip = max(4.0, np.log(sum(len(s.bias) for s in forward.stages) - seen_units + 1) + 1)
        for stage, logits, drawn in forward.walk(x, positions, clip, shared):
            is_relevant, observed = self.relevant[stage.nodes], positions.T[stage.nodes] != MISSING
            if clip < np.inf or is_relevant.any():
                agreements = stage.agreements(logits, drawn)
                surprises = np.maximum(surprises, -agreements[is_relevant].min(axis=0, initial=0))
            if path is not None and (some := observed.any(axis=1)).any():
                logs += (log_expit(agreements[some]) * observed[some]).sum(axis=0)
            if clip < np.inf and (some := ~observed.all(axis=1)).any():
                proposed = stage.agreements(stage.clipped(logits, clip), drawn)[some]
                ratios = log_expit(agreements[some]) - log_expit(proposed)
                logs += np.where(observed[some], 0, ratios).sum(axis=0)
            positions.T[stage.nodes] = drawn
        for node, weights in self.likelihoods.items():
            soft = floored_log(weights)[positions[:, node]]
            logs, surprises = logs + soft, np.maximum(surprises, -soft)
        return logs, surprises

    def _run(
        self,
        rows: Ints,
        states: np.ndarray,
        path: Path | None,
        steps: int,
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        """`Annealer.run`, after which the rest is drawn: the log weights and the surprises."""
        logs = self._annealer.run(rows, states, path, steps, rng)
        return logs, self._fill(states, self._beside_chains.with_rng(rng))[1]

    def _in_jobs(
        self,
        work: Callable[[slice, np.random.Generator], Any],
        count: int,
        cost: float,
        steps: int,
        rng: np.random.Generator,
    ) -> list[Any]:
        """The jobs and their seeds depend on the work alone, so threads cannot change a result."""
        step_work = np.clip(count * cost / 8, *_STEP_WORK)
        span = min(step_work / cost, _JOB_WORK / (cost * steps), _JOB_VALUES / max(self.net.widths))
        ends = np.linspace(0, count, -(-count // max(4, int(span))) + 1).astype(int).tolist()
        seeds = rng.integers(2**63, size=len(ends) - 1)
        jobs = list(zip(map(slice, ends, ends[1:]), map(np.random.default_rng, seeds), strict=True))
        return in_threads(lambda job: work(*job), jobs)

    @cached_property
    def _annealer(self) -> "Annealer":
        from sbn_pgm.inference.sampling.annealing import Annealer

        return Annealer(self, self._device)

    @cached_property
    def _beside_chains(self) -> ForwardSampler:
        return ForwardSampler(self.net, None, self._asked, blas=False)
