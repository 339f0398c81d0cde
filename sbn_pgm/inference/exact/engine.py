"""The one exact engine: it runs a plan in torch, so that gradients and devices come with it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.arithmetic import Arithmetic, Linear, Log, bits_of
from sbn_pgm.inference.exact.convolution import convolve, convolve_spectrally
from sbn_pgm.inference.exact.logit_sums import RunningSums
from sbn_pgm.inference.exact.outputs import Columns
from sbn_pgm.inference.exact.planning import ADVICE, Plan, make_plan
from sbn_pgm.inference.exact.propagation import Propagation
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["Device", "as_tensor", "checked_device", "run"]

Device = torch.device | str | None

_LOG_ACCURACY = -27.0  # The relative error allowed in an answer: 2e-12.
_LOG_SPECTRAL = -13.0  # Above this, an absolute error of 1e-15 is a relative one below 1e-9.
_LOG_LINEAR = -650.0  # Above this, what underflow loses is far below the accuracy.


def checked_device(name: Device) -> torch.device:
    """The device of that name, by default the CPU, if it exists and has float64."""
    try:
        return torch.zeros(1, dtype=torch.float64, device=name or "cpu").device
    except (RuntimeError, AssertionError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"Expected a device with float64, got {name!r}: {reason}") from None


def as_tensor(parameters: Floats, device: Device) -> Tensor:
    """A float64 copy of `parameters` on `device`, by default the CPU."""
    return torch.tensor(parameters, dtype=torch.float64, device=checked_device(device))


def run(
    plan: Plan,
    parameters: Tensor,
    x: Floats | Tensor,
    columns: Columns,
    *,
    clamps: Mapping[int, int] | None = None,
    cells: tuple[Ints, Ints] | None = None,
    log_prior: Floats | None = None,
    tick: Callable[[float], object] = float,
) -> Tensor:
    """log p(column, clamps | x), inputs × columns, for the input features `x`, inputs × features.

    The error is small against each of `cells` (rows, columns), or the total of all rows under
    `log_prior`, or without either against each row's total.
    A first pass is quick and good for absolute error only; rows that it cannot vouch for run
    again, in logs and with less merging and dropping, until it can.
    """
    padded = torch.cat([parameters, parameters.new_zeros(1)])
    x = torch.as_tensor(x, dtype=torch.float64, device=parameters.device)
    arithmetic = Linear()
    rows, table = np.arange(len(x)), None
    while True:
        propagation = Propagation(
            plan.job.sections, padded, arithmetic, clamps or {}, plan.job.block, tick
        )
        part, evidence = _Pass(plan, propagation, columns).run(x[rows])
        places = torch.from_numpy(rows).to(part.device)
        table = part if table is None else table.index_copy(0, places, part)
        least = _least(table.detach(), cells, log_prior)[rows]
        underflow = (least < _LOG_LINEAR) & (not isinstance(arithmetic, Log))
        allowed = least - evidence.detach().cpu().numpy() + _LOG_ACCURACY
        if plan.route.spectral is not None:
            if underflow.any() or allowed.min() < _LOG_SPECTRAL + _LOG_ACCURACY:
                raise TooLargeError(
                    "These outputs are too unlikely for the only exact route that fits the limits, "
                    f"which is accurate in absolute terms alone; infer still works. {ADVICE}"
                )
            return table
        coarse = (allowed < plan.job.log_slack) & plan.route.merged
        if not (underflow | coarse).any():
            return table
        rows = rows[underflow | coarse]
        if coarse.any():
            # An answer below the slack may be far too small itself, so descend by stages.
            log_slack = max(allowed[coarse].min() - 1, 3 * plan.job.log_slack)
            plan = make_plan(replace(plan.job, rows=len(rows), log_slack=log_slack)).check()
        if underflow.any() or plan.job.log_slack < _LOG_LINEAR:
            arithmetic = Log()


def _least(table: Tensor, cells: tuple[Ints, Ints] | None, log_prior: Floats | None) -> Floats:
    """For each row, the least of the logs that its error is judged against."""
    if cells is None:
        totals = table.logsumexp(dim=1).cpu().numpy()
        if log_prior is None:
            return totals
        mean = np.logaddexp.reduce(totals + log_prior) - np.log(len(totals))
        return np.maximum(totals, mean - log_prior)
    least = np.zeros(len(table))
    np.minimum.at(least, cells[0], table.cpu().numpy()[cells])
    return least


class _Pass:
    """One pass over the network in one arithmetic."""

    def __init__(self, plan: Plan, propagation: Propagation, columns: Columns) -> None:
        self.plan, self.propagation, self.columns = plan, propagation, columns
        self.sections = plan.job.sections
        self.arithmetic: Arithmetic = propagation.arithmetic
        self.device = propagation.device
        self.readout = propagation.take(self.sections.readout)
        self.feeding = set(self.sections.feeding.tolist())
        self.span = max(1, plan.job.block // max(columns.count, *self.readout.shape))

    def run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The table in logs, and for each input the log probability of the hidden evidence."""
        backward = np.flatnonzero(self.plan.route.backward).tolist()
        carry = self.propagation.sweep(backward, forward=False)
        messages = {section: carry(self._last_message(section)).T for section in backward}
        starts = range(0, len(x), self.plan.route.batch)
        parts = [self._batch(x[start : start + starts.step], messages) for start in starts]
        if len(parts) == 1:
            return parts[0]
        return torch.cat([table for table, _ in parts]), torch.cat([logs for _, logs in parts])

    def _last_message(self, section: int) -> Tensor:
        states = 1 << int(self.sections.widths[self.sections.lasts[section]])
        if section not in self.feeding:
            return self.readout.new_full((states, 1), self.arithmetic.one)
        if self.plan.route.through:
            return torch.cat([self._emit(logits).T for logits in self._product_logits()])
        identity = self.readout.new_full((states, states), self.arithmetic.zero)
        return identity.fill_diagonal_(self.arithmetic.one)

    def _batch(self, x: Tensor, messages: dict[int, Tensor]) -> tuple[Tensor, Tensor]:
        arithmetic, route = self.arithmetic, self.plan.route
        bits = torch.cat([x.T, x.new_ones(1, len(x))])
        carry = self.propagation.sweep(np.flatnonzero(~route.backward).tolist(), forward=True)
        masses, evidence = [], bits.new_zeros(len(x))
        for section, entry in enumerate(self.propagation.enter(bits)):
            if section in messages:
                mass = arithmetic.matmul(messages[section], entry)
            else:
                mass = carry(entry)
            if section not in self.feeding or (route.merged and self.propagation.observes(section)):
                # Merging is then judged against the evidence, however rare that is.
                logs = arithmetic.to_log(mass)
                total = logs.logsumexp(0)
                evidence, mass = evidence + total, arithmetic.from_log(logs - total)
            masses += [mass] if section in self.feeding else []
        return arithmetic.to_log(self._outputs(bits, masses).T) + evidence[:, None], evidence

    def _outputs(self, bits: Tensor, masses: list[Tensor]) -> Tensor:
        """Columns × inputs, from the masses of the feeding sections."""
        plan = self.plan
        if plan.route.through:
            return masses[0]
        if not masses:
            parents = bits if len(self.sections.wiring.widths) == 2 else bits[-1:]
            return self._emit(self.readout @ parents)
        if not plan.route.merged:
            return self._mix(self._product_logits(), self.arithmetic.outer(masses))
        readout = self.readout.detach().cpu().numpy()

        def tick(share: float) -> object:
            return self.propagation.tick(share * plan.route.merging_cost * bits.shape[1])

        if plan.route.spectral is not None:
            parts = convolve_spectrally(readout, plan.route.spectral, masses, plan.job, tick)
        else:
            parts = convolve(
                RunningSums(readout, self.sections.exit_starts, plan.job.log_slack),
                lambda section, inputs: masses[section][:, inputs],
                bits.shape[1],
                self.arithmetic,
                plan.job,
                tick,
            )
        return torch.cat([self._mix(z.split(self.span, 1), mass) for z, mass in parts], dim=1)

    def _mix(self, logits: Iterable[Tensor], mass: Tensor) -> Tensor:
        """Σ p(column | state) · mass(state, input), a span of states at a time."""
        spans = zip(map(self._emit, logits), mass.split(self.span), strict=True)
        total = self.arithmetic.matmul(*next(spans))
        for probs, own in spans:
            total = self.arithmetic.add_matmul(total, probs, own)
            self.propagation.tick(probs.numel() * (2 * mass.shape[1] + 60))
        return total

    def _product_logits(self) -> Iterator[Tensor]:
        """The output logits for each joint state of the feeding sections, a span at a time."""
        width = self.readout.shape[1] - 1
        for start in range(0, 1 << width, self.span):
            stop = min(1 << width, start + self.span)
            yield self.readout @ bits_of(start, stop, width, self.device)

    def _emit(self, logits: Tensor) -> Tensor:
        return self.columns.probs(logits, self.arithmetic)
