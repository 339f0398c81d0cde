"""From rows of input values to mixtures over the outputs: exactly where that fits, else drawn."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logsumexp

from sbn_pgm.inference.completion import Completions, complete, count_completions
from sbn_pgm.inference.exact.planning import LayeredPlan
from sbn_pgm.inference.exact.rows import log_prob_of_values
from sbn_pgm.inference.exact.tables import log_table, plan_table, prob_table
from sbn_pgm.inference.mixtures import LOG_ZERO, Mixture, TableMixture, log_evidence, normalised
from sbn_pgm.inference.sampling.posterior import draw_output_logits
from sbn_pgm.model import Network, Variable
from sbn_pgm.model.arrays import Floats, Ints
from sbn_pgm.model.coding import MISSING, all_positions, bit_table, combinations

if TYPE_CHECKING:
    from sbn_pgm.inference.exact.engine import Device

__all__ = ["Components"]

_BATCH_VALUES = 2**21
"""The values in the largest array of one batch of rows, unless a single row needs more."""
_MAX_VALUES = 2**25
"""The most values in the largest array of a single row."""
_MAX_COMPLETIONS = 2**22
"""Where the gaps in a batch of rows have more completions than this, the worst rows are drawn."""
_COMPONENT_COST = 200
"""The operations that weighing one component for one row is worth, beside the engine's."""
_LOG_MAGNIFICATION = 8.0
"""Evidence may magnify the engine's absolute error by e to this before a row is computed again."""


@dataclass(frozen=True)
class _Source:
    """A network whose table of outputs gives the weights of the components."""

    net: Network
    plan: LayeredPlan
    cost: float
    """Operations a row."""


class Components:
    """Chooses once how to predict `rows` rows, and then turns batches of them into mixtures.

    The components are the combinations of the outputs, the states of the last hidden layer, or, for
    a network without hidden layers, the completions of the row's missing inputs. Where none of
    these fits the limits they are `samples` draws. `joint` says that whole tables will be wanted.
    """

    def __init__(
        self,
        net: Network,
        rows: int,
        *,
        joint: bool,
        samples: int,
        rng: np.random.Generator,
        max_memory: float,
        max_cost: float,
        device: "Device",
    ) -> None:
        self.net, self.samples, self.rng, self.device = net, samples, rng, device
        self._limits: dict[str, Any] = {"max_memory": max_memory, "max_cost": max_cost}
        self._states = sum(variable.size for variable in net.outputs)
        self._columns = self._states + (combinations(net.outputs) if joint else 0)
        self._direct, self._source = len(net.widths) == 2, None
        if self._direct:
            return
        candidates = (
            [net] if joint or not 0 < net.widths[-2] <= 24 else [net, _without_outputs(net)]
        )
        sources = [source for own in candidates if (source := self._planned(own, rows))]
        drawing = 4 * samples * (net.wiring.connections + 50 * net.wiring.units)
        affordable = [own for own in sources if own.cost <= max(max_cost / max(rows, 1), drawing)]
        self._source = min(affordable, key=lambda source: source.cost, default=None)

    def mixtures(self, x: Floats, given: Ints) -> Iterator[tuple[Ints, Mixture]]:
        """Batches of row numbers with their mixtures, for input values and given positions."""
        net = self.net
        counts = count_completions(net.encoding, net.compact_prior, x)
        size = combinations(self._source.net.outputs) if self._source else self._columns
        exact = counts * (size + len(net.inputs)) <= _MAX_VALUES
        if counts[exact].sum() > len(x) + _MAX_COMPLETIONS:
            exact &= counts <= self.samples
        exact &= self._direct or self._source is not None
        # Rows with equally many completions go together, so that their arrays are rectangular.
        for count in np.unique(counts[exact]).tolist():
            for rows in _split(np.flatnonzero(exact & (counts == count)), count * size):
                # Without gaps in any row a batch is a run of rows, and needs no copy.
                own = slice(rows[0], rows[-1] + 1) if np.ptp(rows) < len(rows) else rows
                filled = complete(net.encoding, net.compact_prior, x[own])
                yield rows, (self._completed if self._direct else self._summed)(filled, given[rows])
        per_row = self.samples * (self._columns + max(net.widths))
        for rows in _split(np.flatnonzero(~exact), per_row):
            logits, logs = draw_output_logits(
                net, x[rows], given[rows], self.samples, self.rng, self.device
            )
            log_probs = net.heads.state_log_probs(logits)
            yield rows, Mixture(net.outputs, normalised(logs), log_probs, given[rows], drawn=True)

    def _planned(self, source: Network, rows: int) -> _Source | None:
        components = combinations(source.outputs)
        if components * self._states > 2 * _MAX_VALUES:
            return None
        batch = max(1, min(rows, _BATCH_VALUES // components))
        plan = plan_table(source, batch, range(len(source.outputs)), **self._limits)
        weighing = components * (_COMPONENT_COST + (source is not self.net) * 50 * self._states)
        return _Source(source, plan, plan.cost / batch + weighing) if plan.fits else None

    @cached_property
    def _components(self) -> Floats:
        """`Mixture.log_probs` for the source's table."""
        net = self.net
        if self._source is not None and self._source.net is net:
            return TableMixture.components(net.outputs)
        weight, bias = net.layers[-1]
        return net.heads.state_log_probs(bit_table(net.widths[-2]) @ weight.T + bias)[None]

    def _summed(self, filled: Completions, given: Ints) -> Mixture:
        """The mixture whose weights the engine computes."""
        assert self._source is not None
        source, outputs = self._source.net, range(len(self._source.net.outputs))
        kind = TableMixture if source is self.net else Mixture
        arguments = source, self._source.plan, filled.x, outputs
        if len(filled.x) == len(given) and (given == MISSING).all():
            # With nothing to weigh the table by, taking logs and undoing them would waste time.
            table = prob_table(*arguments, device=self.device)
            return kind(self.net.outputs, table, self._components, given)
        logs = filled.average(log_table(*arguments, device=self.device))
        evidence = log_evidence(self.net.outputs, self._components, given)
        logs = logs + evidence
        # The table is accurate in absolute terms. That is too little for a row whose evidence
        # points to unlikely components, so those weights are computed again, each in its own right.
        magnification = evidence.max(axis=1) - logsumexp(logs, axis=1)
        if (doubtful := magnification > _LOG_MAGNIFICATION).any():
            wanted = (doubtful[:, None] & (evidence > LOG_ZERO))[filled.rows]
            cases, columns = np.nonzero(wanted)
            y = all_positions(source.outputs)[columns]
            table = np.full(wanted.shape, -np.inf)
            table[wanted] = log_prob_of_values(
                source, filled.x[cases], y, device=self.device, **self._limits
            )
            logs[doubtful] = (filled.average(table) + evidence)[doubtful]
        return kind(self.net.outputs, normalised(logs), self._components, given)

    def _completed(self, filled: Completions, given: Ints) -> Mixture:
        """The mixture of a network without hidden layers."""
        net, (weight, bias) = self.net, self.net.layers[0]
        ranks = np.arange(len(filled.rows)) - filled.starts[filled.rows]
        logs = np.full((len(given), ranks.max() + 1), -np.inf)
        logits = np.zeros((*logs.shape, net.s))
        logs[filled.rows, ranks] = filled.log_weights
        logits[filled.rows, ranks] = net.encoding.features(filled.x) @ weight.toarray().T + bias
        log_probs = net.heads.state_log_probs(logits)
        weights = normalised(logs + log_evidence(net.outputs, log_probs, given))
        return Mixture(net.outputs, weights, log_probs, given)


def _without_outputs(net: Network) -> Network:
    """The network whose outputs are the units of the last hidden layer."""
    return Network(net.layers[:-1], net.inputs, map(Variable, net.hidden_names[-net.widths[-2] :]))


def _split(rows: Ints, values_per_row: float) -> list[Ints]:
    span = max(1, int(_BATCH_VALUES // values_per_row))
    return [rows[start : start + span] for start in range(0, len(rows), span)]
