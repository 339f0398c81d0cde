"""The distribution of the output logits, from the masses of independent sections."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from sbn_pgm.errors import TooLargeError
from sbn_pgm.inference.arithmetic import Arithmetic
from sbn_pgm.inference.planning import ADVICE, Job
from sbn_pgm.inference.sums import RunningSums, Sums

__all__ = ["convolve"]


def convolve(
    running: RunningSums,
    masses: Sequence[Tensor],
    arithmetic: Arithmetic,
    job: Job,
    tick: Callable[[float], object],
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the distinct logits (outputs × states) and their masses (states × inputs).

    `masses` holds outcomes × inputs for each section, summing to 1. The inputs share one set of
    states as long as that fits the job's room; otherwise they are halved, and come in turn.
    `tick` is told each step's share of the work.
    """
    inputs = masses[0].shape[1]
    pending = [(0, 0, running.start, torch.full_like(masses[0][:1], arithmetic.one))]
    while pending:
        step, start, sums, mass = pending.pop()
        count = mass.shape[1]
        if step == len(masses):
            yield torch.from_numpy(running.logits(sums)).to(mass.device), mass
            continue
        section = masses[running.order[step]][:, start : start + count]
        if result := _add_section(running, step, sums, mass, section, arithmetic, job):
            pending.append((step + 1, start, *result))
            tick(count / inputs / len(masses))
        elif count > 1:
            half = count // 2
            pending.append((step, start + half, sums, mass[:, half:].contiguous()))
            pending.append((step, start, sums, mass[:, :half].contiguous()))
        else:
            raise TooLargeError(
                f"The output logits take more distinct values than max_memory allows. {ADVICE}"
            )


def _add_section(
    running: RunningSums,
    step: int,
    sums: Sums,
    mass: Tensor,
    section: Tensor,
    arithmetic: Arithmetic,
    job: Job,
) -> tuple[Sums, Tensor] | None:
    """The sums and masses after one more section, or None if they outgrow the room."""
    (outcomes, inputs), outputs = section.shape, sums.shape[1]
    cut = running.log_cut(len(sums) * outcomes)
    found, total = sums[:0], mass.new_empty((0, inputs))
    span = max(1, max(job.block, sums.size) // (outcomes * outputs))
    for start in range(0, len(sums), span):
        own = mass[start : start + span]
        matters = arithmetic.to_log(arithmetic.matmul(own.detach(), section.detach().T)) > cut
        states, chosen = np.nonzero(matters.cpu().numpy())
        found, places = running.add(step, found, sums[start + states], chosen)
        if len(found) * (inputs + 2 * outputs) > 2 * job.room:
            return None
        if inputs > 1 and len(found) > 2**12 and len(states) and _apart(own, arithmetic, cut):
            return None
        added = mass.new_full((len(found) - len(total), inputs), arithmetic.zero)
        total = torch.cat([total, added])
        pairs = torch.from_numpy(np.stack([states, chosen, places])).to(mass.device)
        for state, outcome, place in pairs.split(max(1, job.block // 2 // inputs), dim=1):
            moved = arithmetic.mul(own.index_select(0, state), section.index_select(0, outcome))
            total = arithmetic.add_at(total, place, moved)
    return found, total


def _apart(mass: Tensor, arithmetic: Arithmetic, cut: float) -> bool:
    """Whether the inputs have so few states in common that sharing them wastes the work."""
    sampled = arithmetic.to_log(mass.detach()[:: 1 + len(mass) // 64]) > cut
    return bool(sampled.sum() * 16 < sampled.any(dim=1).sum() * mass.shape[1])
