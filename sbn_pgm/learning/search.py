"""The choice among candidates, by cross-validation on the training rows.

The search is greedy: the prior on the direct weights, then the links, the features, and last the
hidden units. Candidates of one structure train together with all their folds, as one batch.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.learning.candidates import Candidate, Family, Structure
from sbn_pgm.learning.data import deal_folds
from sbn_pgm.learning.defaults import DEFAULTS
from sbn_pgm.learning.descent import Descend, adam_rates, schedule
from sbn_pgm.learning.losses import Loss, batch_rows, completions, exact_loss
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.model import Prior
from sbn_pgm.model.arrays import Floats
from sbn_pgm.progress import progress_bar

__all__ = ["Search"]

# Predicted seconds for one step of one fold. They follow from the sizes, not from the machine.
_CHEAP_STEP = 2e-3
"""Folds beyond the fewest are added while a step of them all takes less than this."""
_DEAR_STEP = 8e-3
"""Past this, one fold must do."""
_MOST_STEP, _PATIENCE = 0.05, 10
"""A candidate is not offered if a step of all its folds takes longer than this. The first one of a
search over structures may take that many times as long."""
_CLOSE = 2
"""A candidate within this many standard errors of the best is still its rival."""
_USUAL_CANDIDATES = 20
_BATCH_ENTRIES = 2**19
"""A batch's arrays have about this many entries, which keeps them in the processor's cache."""
_MOVES = "direct_moves", "link_moves", "hidden_moves"


class _Trial(NamedTuple):
    losses: Floats
    """For each row, the sum of its held-out losses over the folds."""
    values: Floats
    """Those of the first fold."""


class Search:
    """One choice within a family.

    Args:
        family: The candidates.
        input_prior: p(x), under which gaps are summed out.
        descend: Takes the steps of Adam.
        max_steps: The user's limit on the steps of any one run.
    """

    def __init__(
        self,
        family: Family,
        input_prior: Prior,
        descend: Descend,
        max_steps: int | None,
    ) -> None:
        self._family, self._input_prior, self._descend = family, input_prior, descend
        self._steps = min(DEFAULTS.candidate_steps, max_steps or math.inf)
        self._rows = family.rows.cautious
        """The rows that are compared on: all, or a sample of a large table."""
        self._loss: tuple[Structure, Loss] | None = None
        self._held = np.zeros((0, len(self._rows.y)))
        """Folds × rows: the count that each fold holds out."""
        self._trials: dict[Candidate, _Trial] = {}

    def choose(self, first: Structure, free: Sequence[str], progress: bool | None) -> Candidate:
        """The best candidate, from the structure `first`, whose `free` fields may change."""
        has_choice = free or self._family.weight_scale is None
        if not (has_choice and self._deal(first, _MOST_STEP * (_PATIENCE if free else 1))):
            return Candidate(first)
        with progress_bar(_USUAL_CANDIDATES, "Comparing candidates", progress) as self._bar:
            return self._choose(first, free)

    def _choose(self, first: Structure, free: Sequence[str]) -> Candidate:
        family, rivals = self._family, [Candidate(first)]
        if first.direct and family.weight_scale is None and family.rows.inputs:
            rivals = [self._climb(Candidate(first, kind), "direct_moves") for kind in (False, True)]
        best = self._climb(self._climb(self._simplest(rivals), "hidden_moves"), "link_moves")
        if "squashed" in free:
            best = self._best([_with(best, squashed=False), best])
        if "links" in free:
            best = self._simplest([replace(_with(best, links=False), link_moves=0), best])
        for width in DEFAULTS.widths if "hidden" in free else ():
            wider = _with(best, hidden=(width,))
            if self._seconds(wider.structure) * len(self._held) > _MOST_STEP:
                break
            if not best.structure.hidden:
                # Hidden units take over the strong effects, so a close rival's prior may now win.
                close = [r for r in rivals if self._gain(self._best(rivals), r) < _CLOSE]
                options = [
                    replace(wider, cauchy=r.cauchy, direct_moves=r.direct_moves) for r in close
                ]
                wider = self._climb(self._simplest(options), "hidden_moves")
            narrower = best
            if narrower.structure.hidden:
                # A tie goes to the wider layer: all rows feed more units than a fold's do, and
                # more units are caught at a poor minimum less often.
                best = self._simplest([wider, narrower])
            else:
                best = self._simplest([narrower, wider], DEFAULTS.hidden_gain)
            needed = _CLOSE if narrower.structure.hidden else DEFAULTS.margin
            if best == narrower or self._gain(best, narrower) <= needed:
                break
        return best

    def best_so_far(self, first: Structure) -> tuple[Candidate, Floats]:
        """The best candidate yet and one fold's values for it, if the search is interrupted."""
        if not self._trials:
            return Candidate(first), self._family.weights(first).start
        best = self._best(list(self._trials))
        return best, self._trials[best].values.astype(np.float64)

    def table(self, chosen: Candidate) -> pd.DataFrame:
        """A row for each candidate, the best first; the chosen one alone if none was tried."""
        family, records, held = self._family, [], self._held.sum()
        for candidate in self._trials or [chosen]:
            structure, (direct, link, hidden) = candidate.structure, family.scales(candidate)
            if family.weight_scale is not None:
                direct, link, hidden = math.nan, family.link_scale or math.nan, math.nan
            record: dict[str, Any] = {
                "hidden": structure.hidden,
                "direct": structure.direct,
                "links": structure.links,
                "features": "squashed" if structure.squashed else "linear",
                "direct_prior": ("Cauchy" if candidate.cauchy else "normal")
                if structure.direct
                else None,
                "direct_scale": direct if structure.direct else math.nan,
                "link_scale": link if structure.links else math.nan,
                "hidden_scale": hidden if structure.hidden else math.nan,
                "loss": math.nan,
                "standard_error": math.nan,
                "chosen": candidate == chosen,
            }
            if self._trials:
                record["loss"] = self._trials[candidate].losses.sum() / held
                record["standard_error"] = self._standard_error(candidate, chosen) / held
            records.append(record)
        return pd.DataFrame(records).sort_values("loss", kind="stable", ignore_index=True)

    def _deal(self, first: Structure, most_seconds: float) -> bool:
        """Deal the rows into as many folds as are cheap. False if there can be no comparison."""
        weights, (fewest, most) = self._family.weights(first), DEFAULTS.folds
        every = -(-len(self._rows.y) // (2 * batch_rows(weights, self._rows)))
        self._rows = rows = self._rows.take(slice(None, None, every))
        if weights.is_bounded or (seconds := self._seconds(first)) > most_seconds:
            return False
        held = deal_folds(rows, int(np.clip(_CHEAP_STEP / seconds, fewest, most)))
        held = held[held.any(axis=1) & (rows.counts - held > 1e-9).any(axis=1)]
        if seconds > _DEAR_STEP or len(rows.y) >= DEFAULTS.single_fold_rows:
            held = deal_folds(rows, fewest)[:1]
        self._held = held
        return bool(len(held))

    def _climb(self, candidate: Candidate, field: str) -> Candidate:
        """The best scale in one `field`: its neighbours, and on while the best is at the edge."""
        family, structure = self._family, candidate.structure
        (least, most), is_open = {
            "direct_moves": (DEFAULTS.direct_moves, structure.direct),
            "link_moves": (DEFAULTS.link_moves, structure.links and family.link_scale is None),
            "hidden_moves": (DEFAULTS.hidden_moves, structure.hidden),
        }[field]
        if family.weight_scale is not None or not is_open:
            return candidate
        low, high = -1, 1
        while True:
            changes: list[dict[str, Any]] = [{field: m} for m in range(low, high + 1)]
            best = self._best([replace(candidate, **change) for change in changes])
            if low < (moves := getattr(best, field)) < high or moves in (least, most):
                return best
            low, high = min(low, moves - 1), max(high, moves + 1)

    def _best(self, candidates: list[Candidate]) -> Candidate:
        self._try(candidates)
        return min(candidates, key=self._score)

    def _simplest(self, candidates: list[Candidate], nats: float = 0) -> Candidate:
        """The first of them, unless another is clearly better, and by at least so many `nats`."""
        if len(candidates) == 1:
            return candidates[0]
        best = self._best(candidates)
        is_clear = self._gain(best, first := candidates[0]) > DEFAULTS.margin
        return best if is_clear and self._score(first) - self._score(best) >= nats else first

    def _gain(self, better: Candidate, worse: Candidate) -> float:
        """The difference of their scores, in standard errors, of which none is under 2 nats."""
        difference = self._score(worse) - self._score(better)
        return difference / max(2, self._standard_error(better, worse))

    def _score(self, candidate: Candidate) -> float:
        """The held-out nats, and a little for each scale that has left its first guess.

        Without that, a handful of rows that all go one way would send a scale to its limit.
        """
        doubt = sum(math.log1p(abs(getattr(candidate, field))) for field in _MOVES)
        nats = float(self._trials[candidate].losses.sum()) + DEFAULTS.doubt * doubt
        return nats if math.isfinite(nats) else math.inf

    def _standard_error(self, one: Candidate, other: Candidate) -> float:
        """That of the difference between their held-out nats."""
        counts, weights = self._held.sum(axis=0), self._rows.sampling_weights
        gaps = self._trials[one].losses - self._trials[other].losses
        gaps = gaps / counts.clip(1e-300) - gaps.sum() / counts.sum()
        return math.sqrt(np.square(gaps) @ (counts if weights is None else counts * weights))

    def _seconds(self, structure: Structure) -> float:
        with suppress(TooLargeError):
            return self._loss_of(structure).seconds
        return math.inf

    def _loss_of(self, structure: Structure) -> Loss:
        if self._loss is None or self._loss[0] != structure:
            weights = self._family.weights(structure)
            filled = completions(weights, self._rows, self._input_prior)
            self._loss = structure, exact_loss(weights, self._rows, filled)
        return self._loss[1]

    def _try(self, candidates: list[Candidate]) -> None:
        """Cross-validate those that are new, in batches of one structure."""
        while new := [c for c in candidates if c not in self._trials]:
            loss = self._loss_of(new[0].structure)
            wiring = loss.parameterization.wiring
            entries = max(wiring.size, len(loss.filled.rows) * sum(wiring.widths[1:]))
            size = max(1, _BATCH_ENTRIES // (entries * len(self._held)))
            self._train(loss, [c for c in new if c.structure == new[0].structure][:size])

    def _train(self, loss: Loss, candidates: list[Candidate]) -> None:
        weights, folds = self._family.weights(candidates[0].structure), len(self._held)
        kept = (self._rows.counts - self._held).clip(0)
        totals, priors = kept.sum(axis=1), [self._family.prior(c, weights) for c in candidates]
        prior = WeightPrior.stack([p.with_count(total) for p in priors for total in totals])
        shares: Any = np.tile(kept / totals[:, None], (len(priors), 1)).astype(np.float32)
        rates = np.repeat([adam_rates(weights, p) for p in priors], folds, axis=0).astype(
            np.float32
        )

        def objective(point: Floats) -> tuple[float, Floats]:
            self._bar.update(len(priors) / self._steps)
            values = point * rates
            (value, gradient), (penalty, pull) = loss.batch(values, shares), prior.penalty(values)
            gradient += pull
            gradient *= rates
            return value + penalty, gradient

        self._bar.total = max(self._bar.total, len(self._trials) + len(priors) + 1)
        point: Any = weights.start.astype(np.float32) / rates
        self._descend(objective, point, schedule(int(self._steps)), None)
        for candidate, values in zip(candidates, np.split(point * rates, len(priors)), strict=True):
            logs = np.array([loss.log_probs(member) for member in values], dtype=np.float64)
            self._trials[candidate] = _Trial(-(logs * self._held).sum(axis=0), values[0].copy())


def _with(candidate: Candidate, **structure: Any) -> Candidate:
    return replace(candidate, structure=replace(candidate.structure, **structure))
