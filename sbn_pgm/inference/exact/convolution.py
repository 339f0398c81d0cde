"""The distribution of the output logits, from the masses of independent sections."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.exact.arithmetic import Arithmetic, Linear
from sbn_pgm.inference.exact.logit_sums import RunningSums, Sums
from sbn_pgm.inference.exact.planning import ADVICE, Job
from sbn_pgm.inference.exact.spectrum import Spectrum
from sbn_pgm.model.arrays import Floats

__all__ = ["convolve", "convolve_spectrally"]

Tick = Callable[[float], object]


def convolve(
    running: RunningSums,
    masses: Callable[[int, slice], Tensor],
    inputs: int,
    arithmetic: Arithmetic,
    job: Job,
    tick: Tick,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the distinct logits (outputs × states) and their masses (states × inputs).

    `masses(section, inputs)` is outcomes × inputs, summing to 1; a third axis of frequencies is
    carried along. The inputs share one set of states as long as that fits the job's room and
    pays; otherwise they are halved, and come in turn. `tick` is told each step's share of the work.
    """
    steps = len(running.order)
    pending: list[tuple[int, slice, Sums, Tensor | None]]
    pending = [(0, slice(0, inputs), running.start, None)]
    while pending:
        step, own, sums, mass = pending.pop()
        section = masses(running.order[step], own)
        mass = torch.full_like(section[:1], arithmetic.one) if mass is None else mass
        count = mass.shape[1]
        if result := _add_section(running, step, sums, mass, section, arithmetic, job):
            tick(count / inputs / steps)
            if step + 1 < steps:
                pending.append((step + 1, own, *result))
            else:
                yield torch.from_numpy(running.logits(result[0])).to(mass.device), result[1]
        elif count > 1:
            half = count // 2
            pending.append((step, slice(own.start + half, own.stop), sums, mass[:, half:].clone()))
            pending.append((step, slice(own.start, own.start + half), sums, mass[:, :half].clone()))
        else:
            raise _too_many()


def convolve_spectrally(
    readout: Floats, output: int, masses: Sequence[Tensor], job: Job, tick: Tick
) -> Iterator[tuple[Tensor, Tensor]]:
    """As `convolve`, with one output carried as a `Spectrum`. It ends up settled either way."""
    starts, device = job.sections.exit_starts, masses[0].device
    spectrum = Spectrum(
        readout, starts, output, [mass.detach().log().cpu().numpy() for mass in masses]
    )
    if spectrum.count * masses[0].shape[1] > job.room:
        raise _too_many()
    frequencies, weights = (torch.from_numpy(part).to(device) for part in spectrum.quadrature())

    def waves(section: int, inputs: slice) -> Tensor:
        angles = torch.from_numpy(spectrum.terms[section]).to(device)[:, None, None] * frequencies
        return masses[section][:, inputs, None] * torch.complex(angles.cos(), angles.sin())

    running = RunningSums(spectrum.rest, starts)
    for logits, mass in convolve(running, waves, masses[0].shape[1], Linear(), job, tick):
        half, excess = _plain(mass) / 2, mass.imag @ weights
        logits = logits.repeat(1, 2)
        logits[output, : len(mass)], logits[output, len(mass) :] = -running.reach, running.reach
        yield logits, torch.cat([half - excess, half + excess]).clamp_min(0)


def _add_section(
    running: RunningSums,
    step: int,
    sums: Sums,
    mass: Tensor,
    section: Tensor,
    arithmetic: Arithmetic,
    job: Job,
) -> tuple[Sums, Tensor] | None:
    """The sums and masses after one more section, or None if the inputs should part."""
    before, added = _plain(mass.detach()), _plain(section.detach())
    outputs, per_state = sums.shape[1], mass[0].numel() * mass.element_size() // 8
    if len(sums) > 2**11 and _apart(before, arithmetic, running.log_step_slack):
        return None
    found, total = sums[:0], mass[:0]
    span = max(1, max(job.block, sums.size) // (len(section) * outputs))
    for start in range(0, len(sums), span):
        logs = arithmetic.to_log(arithmetic.matmul(before[start : start + span], added.T))
        states, outcomes = running.worth_keeping(logs.cpu().numpy(), len(logs) / len(sums))
        states = states + start
        found, places = running.add(step, found, sums.take(states, axis=0), outcomes)
        if len(found) * (per_state + 2 * outputs) > 2 * job.room:
            return None
        fresh = mass.new_full((len(found) - len(total), *mass.shape[1:]), arithmetic.zero)
        total = torch.cat([total, fresh]) if len(total) else fresh
        pairs = torch.from_numpy(np.stack([states, outcomes, places])).to(mass.device)
        for state, outcome, place in pairs.split(max(1, job.block // 8 // per_state), dim=1):
            moved = arithmetic.mul(mass.index_select(0, state), section.index_select(0, outcome))
            total = arithmetic.add_at(total, place, moved)
    return found, total


def _plain(mass: Tensor) -> Tensor:
    """The masses themselves, which a characteristic function has at frequency 0."""
    return mass[:, :, 0].real if mass.is_complex() else mass


def _apart(mass: Tensor, arithmetic: Arithmetic, log_slack: float) -> bool:
    """Whether the inputs have so few states in common that sharing them wastes the work."""
    sampled = arithmetic.to_log(mass[:: 1 + len(mass) // 64]) > log_slack - np.log(len(mass))
    return bool(sampled.sum() * 8 < sampled.any(dim=1).sum() * mass.shape[1])


def _too_many() -> TooLargeError:
    return TooLargeError(
        f"The output logits take more distinct values than max_memory allows. {ADVICE}"
    )
