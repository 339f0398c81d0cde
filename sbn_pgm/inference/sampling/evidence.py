"""Weighted draws of what is unknown in some rows: their open inputs and their hidden units."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit

from sbn_pgm.inference.exact.engine import checked_device
from sbn_pgm.inference.questions import Question
from sbn_pgm.inference.sampling.inputs import InputMoves, fill_from_prior
from sbn_pgm.inference.sampling.layered import ForwardSampler, fastest_form, hidden_slices
from sbn_pgm.inference.sampling.particles import Particles
from sbn_pgm.inference.sampling.schedules import Path, Ramp
from sbn_pgm.inference.sampling.threads import in_threads
from sbn_pgm.model import Network
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING

if TYPE_CHECKING:
    from sbn_pgm.inference.sampling.links import Link

__all__ = ["KEEP_STATES", "Evidence", "Recorder"]

_Result = TypeVar("_Result")

_STEP_WORK = 2e6, 2e7
"""The least and the most work in one step of a job's chains: 0.3 and 3 milliseconds."""
_JOB_WORK = 2e10
"""The most work in a job, a few seconds, since Ctrl-C waits for the jobs that have started."""
_JOB_VALUES = 2**20
"""The most values in one layer of a job's chains."""


class Recorder(NamedTuple):
    """What to keep of each particle."""

    read: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    """From an array of `Evidence.state_type`, with a random stream, to an entry for each state."""
    draws: int = 1
    """A chain goes on after its annealing, and is read this many times in all."""


KEEP_STATES = Recorder(lambda states, _: states)


class Evidence:
    """What is known in some rows. Only the units that lead to an observed one take part in chains.

    Args:
        net: The network.
        x: Input values, rows × inputs, NaN where missing.
        y: Output positions, rows × outputs, which may be `MISSING`.
        hidden: The values of the observed hidden units by their numbers, the same in all rows.
        device: A torch device for the matrix products of the chains.
    """

    def __init__(
        self,
        net: Network,
        x: Floats,
        y: Ints,
        hidden: Mapping[int, int] | None = None,
        device: Any = None,
    ) -> None:
        self.net, self.x, self.y = net, x, y
        self._device = None if device is None else checked_device(device)
        seen = np.flatnonzero((y != MISSING).any(axis=0))
        self._heads, self._y = net.heads.select(seen.tolist()), y[:, seen]
        self._output_units, self._slices = net.heads.units(seen), hidden_slices(net)
        self.known = np.full(sum(net.widths[1:-1]), MISSING, np.int8)
        """For each hidden unit, its value if it is observed."""
        for unit, value in (hidden or {}).items():
            self.known[unit - net.d] = value
        self.held = self.known != MISSING
        """For each hidden unit, whether it is observed."""
        self.is_empty = not (len(seen) or self.held.any())
        """Whether nothing but inputs is known, so that forward draws are exact."""
        self.state_type = np.dtype([("x", "f8", x.shape[1:]), ("hidden", "i1", self.known.shape)])
        """The input values and all hidden units of one draw."""
        self.forward = ForwardSampler(net, None)
        self._beside_chains = ForwardSampler(net, None, blas=False)
        self.forward_cost = net.wiring.connections / 4 + 150 * net.wiring.units
        """The work of one forward draw, in the units of `Link.cost`."""

    @classmethod
    def of_question(cls, question: Question, device: Any = None) -> "Evidence":
        """The single row of what is given in a question."""
        net = question.net
        x, y = np.full((1, len(net.inputs)), np.nan), np.full((1, len(net.outputs)), MISSING)
        for row, side in (x, question.inputs), (y, question.outputs):
            given = question.given(side)
            row[0, list(given)] = list(given.values())
        return cls(net, x, y, question.given(question.hidden), device)

    @cached_property
    def relevant(self) -> NDArray[np.bool_]:
        """For each hidden unit, whether it is observed or leads to something that is."""
        relevant, children = self.held.copy(), self._output_units
        for units, layer in zip(self._slices[::-1], self.net.layers[:0:-1], strict=True):
            relevant[units][layer.weight[children].indices] = True
            children = np.flatnonzero(relevant[units])
        return relevant

    @property
    def sweep_cost(self) -> float:
        """The work of one sweep of one chain, in the units of `Link.cost`."""
        return sum(link.cost for link in self._links[1:]) + 1000

    def draw(
        self,
        rows: Ints,
        path: Path,
        steps: int,
        rng: np.random.Generator,
        recorder: Recorder | None = None,
        tick: Callable[[float], object] = float,
    ) -> Particles:
        """A particle for each of the ascending `rows`, annealed in `steps` sweeps.

        `tick` is told of the sweeps as they are done.
        """

        def work(own: slice, rng: np.random.Generator) -> Particles:
            states, logs, surprises = self._draw(rows[own], path, steps, rng)
            records = np.zeros((len(states), 0))
            if recorder is not None:
                read = [recorder.read(states, rng).copy()]
                for _ in range(1, recorder.draws):
                    if path.anneals:
                        self._advance(rows[own], states, -(-steps // (2 * recorder.draws)), rng)
                    read.append(recorder.read(states, rng).copy() if path.anneals else read[0])
                records = np.stack(read, axis=1)
            tick(len(states) * steps)
            return Particles(rows[own], logs, surprises, records)

        cost = self.sweep_cost if path.anneals else self.forward_cost
        return Particles.join(self._in_jobs(work, len(rows), cost, steps, rng))

    def advance(
        self, rows: Ints, states: np.ndarray, sweeps: int, rng: np.random.Generator
    ) -> None:
        """Move `states` in place by more sweeps under the posterior of their `rows`."""

        def work(own: slice, rng: np.random.Generator) -> None:
            self._advance(rows[own], states[own], sweeps, rng)

        self._in_jobs(work, len(rows), self.sweep_cost, sweeps, rng)

    def start(self, rows: Ints, rng: np.random.Generator) -> np.ndarray:
        """States with the given values, and with their open inputs drawn from the prior."""
        states = np.empty(len(rows), self.state_type)
        states["x"], states["hidden"] = fill_from_prior(self.net, self.x, rows, rng), self.known
        return states

    def fill(
        self,
        rows: Ints,
        states: np.ndarray,
        held: NDArray[np.bool_],
        forward: ForwardSampler,
        clip: float = np.inf,
    ) -> tuple[Floats, Floats]:
        """Draw the hidden units of `states` that are not `held`, in place, by `forward` sampling.

        Returns the log-probability of the held units and the observed outputs, corrected for the
        `clip` of `ForwardSampler.around`, and the surprise of each state.
        """
        x, hidden = states["x"], states["hidden"]
        logs, surprises = np.zeros(len(rows)), np.zeros(len(rows))
        for units, agreements in forward.around(x, hidden, held, clip):
            logs += log_expit(agreements[held[units]]).sum(axis=0)
            if clip < np.inf:
                free = agreements[~held[units]]
                logs += (log_expit(free) - log_expit(free.clip(-clip, clip))).sum(axis=0)
            surprises = np.maximum(surprises, -agreements[self.relevant[units]].min(0, initial=0))
        if len(self._output_units):
            logits = forward.output_logits(x, hidden)[:, self._output_units]
            terms = self._heads.terms(logits) * self._heads.indicators(self._y[rows])
            logs, surprises = logs + terms.sum(axis=1), np.maximum(surprises, -terms.min(axis=1))
        return logs, surprises

    def _in_jobs(
        self,
        work: Callable[[slice, np.random.Generator], _Result],
        count: int,
        cost: float,
        steps: int,
        rng: np.random.Generator,
    ) -> list[_Result]:
        """The jobs and their seeds depend on the work alone, so threads cannot change a result."""
        step_work = np.clip(count * cost / 8, *_STEP_WORK)
        span = min(step_work / cost, _JOB_WORK / (cost * steps), _JOB_VALUES / max(self.net.widths))
        ends = np.linspace(0, count, -(-count // max(4, int(span))) + 1).astype(int).tolist()
        seeds = rng.integers(2**63, size=len(ends) - 1)
        jobs = list(zip(map(slice, ends, ends[1:]), map(np.random.default_rng, seeds), strict=True))
        return in_threads(lambda job: work(*job), jobs)

    def _draw(
        self, rows: Ints, path: Path, steps: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, Floats, Floats]:
        """States, log weights and surprises."""
        states = self.start(rows, rng)
        if not path.anneals:
            clip = max(4.0, np.log(len(self.held) + 1) + 1) if path == Path.CLIPPED else np.inf
            return states, *self.fill(rows, states, self.held, self.forward.with_rng(rng), clip)
        logs, hidden, free = np.zeros(len(rows)), states["hidden"], self.relevant & ~self.held
        forward = self._beside_chains.with_rng(rng)
        # The weights are divided by the probability of the start.
        if path == Path.OUTPUTS:
            for units, agreements in forward.around(states["x"], hidden, self.held):
                logs -= log_expit(agreements[free[units]]).sum(axis=0)
        else:
            hidden[:, free] = rng.integers(2, size=(len(rows), free.sum()), dtype=np.int8)
            logs += free.sum() * np.log(2)
        logs += self._run(rows, states, self._ramp.betas(path, steps), rng)
        return states, logs, self.fill(rows, states, self.relevant, forward)[1]

    def _advance(
        self, rows: Ints, states: np.ndarray, sweeps: int, rng: np.random.Generator
    ) -> None:
        self._run(rows, states, np.ones((sweeps, len(self._layers))), rng)
        if not self.relevant.all():
            self.fill(rows, states, self.relevant, self._beside_chains.with_rng(rng))

    def _run(
        self, rows: Ints, states: np.ndarray, betas: Floats, rng: np.random.Generator
    ) -> Floats:
        """Move the relevant units of `states` in place, and return what `Chains.anneal` does."""
        from sbn_pgm.inference.sampling.chains import Chains, new_streams

        x, hidden = states["x"], states["hidden"]
        links, first_units = self._links, [*self._units, self._output_units][0]
        logits = self._beside_chains.logits(1, self.net.encoding.features(x).T)[first_units]
        logits = links[0].layout.spread(logits.T, np.float64)
        values, free = [hidden[:, own] for own in self._units], [~self.held[i] for i in self._units]
        chains = Chains(links, logits, values, self._y[rows], new_streams(len(x), rng), free)
        moves = None
        if np.isnan(self.x[rows][:, ~self.net.encoding.is_real]).any():
            moves = InputMoves(self.net, self._layers[0], self.x, rows, x, chains, rng)
        logs = chains.anneal(betas, moves)
        for layer, own in enumerate(self._units):
            hidden[:, own] = chains.hidden(layer)
        return logs

    @cached_property
    def _units(self) -> list[Ints]:
        """The relevant units of each hidden layer, counted among all hidden units."""
        return [np.flatnonzero(self.relevant[own]) + own.start for own in self._slices]

    @cached_property
    def _layers(self) -> list[tuple[Any, Floats]]:
        """The weights among the relevant units."""
        kept = [np.flatnonzero(self.relevant[own]) for own in self._slices]
        pairs = zip([np.arange(self.net.d), *kept], [*kept, self._output_units], strict=True)
        layers = [
            (weight[children][:, parents], bias[children])
            for (weight, bias), (parents, children) in zip(self.net.layers, pairs, strict=True)
        ]
        return [(fastest_form(weight), bias) for weight, bias in layers]

    @cached_property
    def _links(self) -> list["Link"]:
        from sbn_pgm.inference.sampling.links import Link

        # Real inputs can be of any size, so the first layer's product is not left to float32.
        bias = self._layers[0][1]
        *hidden, last = (np.zeros((len(bias), 0)), bias), *self._layers[1:]
        links = [Link(*layer, device=self._device) for layer in hidden]
        return [*links, Link(*last, self._heads, self._device)]

    @cached_property
    def _ramp(self) -> Ramp:
        weight, bias = self._layers[0]
        real = self.net.encoding.is_real[self.net.encoding.owners]
        return Ramp([(weight[:, np.flatnonzero(~real)], bias), *self._layers[1:]])
