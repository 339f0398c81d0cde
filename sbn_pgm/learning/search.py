"""The choice among candidates, by cross-validation on the training rows.

The search is greedy: the prior on the direct weights, then the links, the features, and last the
hidden units. Candidates of one structure train together with all their folds, as one batch.
"""

import math
from collections.abc import Set
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from sbn_pgm.errors import TooLargeError
from sbn_pgm.learning.data import deal_folds
from sbn_pgm.learning.defaults import DEFAULTS
from sbn_pgm.learning.descent import adam_rates, schedule
from sbn_pgm.learning.family import Candidate, Family
from sbn_pgm.learning.losses import Loss, batch_rows, exact_loss
from sbn_pgm.learning.priors import WeightPrior
from sbn_pgm.learning.problem import Descend, Problem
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


class Search:
    """One choice within a family, whose steps of Adam are taken by `descend`."""

    def __init__(self, family: Family, problem: Problem, descend: Descend) -> None:
        self._family, self._problem, self._descend = family, problem, descend
        self._rows = family.rows.cautious
        """The rows that are compared on: all, or a sample of a large table."""
        self._held = np.zeros((0, len(self._rows.y)))
        """Folds × rows: the count that each fold holds out."""
        self._losses: dict[Candidate, Floats] = {}
        """For each row, the sum of its held-out losses over the folds."""
        self._values: dict[Candidate, Floats] = {}
        """Those of the first fold."""
        self._loss = lru_cache(1)(self._exact_loss)

    def choose(self, first: Candidate, free: Set[str]) -> Candidate:
        """The best candidate, from the structure `first`, whose `free` fields may change.

        Ctrl-C stops the problem at the best candidate so far, with one fold's values for it.
        """
        try:
            has_choice = free or self._family.weight_scale is None
            if not (has_choice and self._deal(first, _MOST_STEP * (_PATIENCE if free else 1))):
                return first
            bar = progress_bar(_USUAL_CANDIDATES, "Comparing candidates", self._problem.progress)
            with bar as self._bar:
                return self._choose(first, free)
        except KeyboardInterrupt:
            self._problem.stopped = "interrupted"
            best = min(self._losses, key=self._score, default=first)
            weights = self._family.weights(best.structure, True)
            weights.start = self._values.get(best, weights.start)
            return best

    def table(self, chosen: Candidate) -> pd.DataFrame:
        """A row for each candidate, the best first; the chosen one alone if none was tried."""
        family, records, held = self._family, [], self._held.sum()
        for candidate in self._losses or [chosen]:
            direct, link, hidden = family.scales(candidate)
            if family.weight_scale is not None:
                direct, link, hidden = math.nan, family.link_scale or math.nan, math.nan
            loss = error = math.nan
            if self._losses:
                loss = self._losses[candidate].sum() / held
                error = self._standard_error(candidate, chosen) / held
            prior = "Cauchy" if candidate.cauchy else "normal"
            record = {
                "hidden": candidate.hidden,
                "direct": candidate.direct,
                "links": candidate.links,
                "features": "squashed" if candidate.squashed else "linear",
                "direct_prior": prior if candidate.direct else None,
                "direct_scale": direct if candidate.direct else math.nan,
                "link_scale": link if candidate.links else math.nan,
                "hidden_scale": hidden if candidate.hidden else math.nan,
            }
            records.append(
                record | {"loss": loss, "standard_error": error, "chosen": candidate == chosen}
            )
        return pd.DataFrame(records).sort_values("loss", kind="stable", ignore_index=True)

    def _deal(self, first: Candidate, most_seconds: float) -> bool:
        """Deal the rows into as many folds as are cheap. False if there can be no comparison."""
        weights, (fewest, most) = self._family.weights(first, True), DEFAULTS.folds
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

    def _choose(self, best: Candidate, free: Set[str]) -> Candidate:
        family, rivals = self._family, [best]
        if best.direct and family.weight_scale is None and family.rows.inputs:
            rivals = [self._climb(replace(best, cauchy=c), "direct_scale") for c in (False, True)]
        best = self._simplest(rivals)
        if best.hidden:
            best = self._climb(best, "hidden_scale")
        if best.links and family.link_scale is None:
            best = self._climb(best, "link_scale")
        if "squashed" in free:
            best = self._best([replace(best, squashed=False), best])
        if "links" in free:
            best = self._simplest([replace(best, links=False, link_scale=0), best])
        for width in DEFAULTS.widths if "hidden" in free else ():
            narrower, wider = best, replace(best, hidden=(width,))
            if self._seconds(wider) * len(self._held) > _MOST_STEP:
                break
            if narrower.hidden:
                # A tie goes to the wider layer: all rows feed more units than a fold's do, and
                # more units are caught at a poor minimum less often.
                best = self._simplest([wider, narrower])
            else:
                # Hidden units take over the strong effects, so a close rival's prior may now win.
                close = [r for r in rivals if self._gain(self._best(rivals), r) < _CLOSE]
                options = [
                    replace(wider, cauchy=r.cauchy, direct_scale=r.direct_scale) for r in close
                ]
                wider = self._climb(self._simplest(options), "hidden_scale")
                best = self._simplest([narrower, wider], DEFAULTS.hidden_gain)
            needed = _CLOSE if narrower.hidden else DEFAULTS.margin
            if best == narrower or self._gain(best, narrower) <= needed:
                break
        return best

    def _climb(self, candidate: Candidate, scale: str) -> Candidate:
        """The best value of one `scale`: its neighbours, and on while the best is at the edge."""
        grid, low, high = getattr(DEFAULTS, scale), -1, 1
        while self._family.weight_scale is None:
            changes: list[dict[str, Any]] = [{scale: moves} for moves in range(low, high + 1)]
            best = self._best([replace(candidate, **change) for change in changes])
            if low < (moves := getattr(best, scale)) < high or moves in (grid.least, grid.most):
                return best
            low, high = min(low, moves - 1), max(high, moves + 1)
        return candidate

    def _best(self, candidates: list[Candidate]) -> Candidate:
        """The one of the lowest score. New ones are cross-validated in batches of one structure."""
        while new := [c for c in candidates if c not in self._losses]:
            loss = self._loss(structure := new[0].structure)
            wiring = loss.parameterization.wiring
            entries = max(wiring.size, len(loss.filled.rows) * sum(wiring.widths[1:]))
            size = max(1, _BATCH_ENTRIES // (entries * len(self._held)))
            self._train(loss, [c for c in new if c.structure == structure][:size])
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
        moves = np.abs([candidate.direct_scale, candidate.link_scale, candidate.hidden_scale])
        nats = float(self._losses[candidate].sum() + DEFAULTS.doubt * np.log1p(moves).sum())
        return nats if math.isfinite(nats) else math.inf

    def _standard_error(self, one: Candidate, other: Candidate) -> float:
        """That of the difference between their held-out nats."""
        counts, weights = self._held.sum(axis=0), self._rows.sampling_weights
        gaps = self._losses[one] - self._losses[other]
        gaps = gaps / counts.clip(1e-300) - gaps.sum() / counts.sum()
        return math.sqrt(np.square(gaps) @ (counts if weights is None else counts * weights))

    def _seconds(self, candidate: Candidate) -> float:
        try:
            return self._loss(candidate.structure).seconds
        except TooLargeError:
            return math.inf

    def _exact_loss(self, structure: Candidate) -> Loss:
        weights = self._family.weights(structure, True)
        return exact_loss(weights, self._rows, self._problem.input_prior)

    def _train(self, loss: Loss, candidates: list[Candidate]) -> None:
        """Each candidate on each fold is a member of one batch, in float32."""
        weights = self._family.weights(candidates[0].structure, True)
        kept = (self._rows.counts - self._held).clip(0)
        priors = [self._family.prior(candidate, weights) for candidate in candidates]
        prior = WeightPrior.stack(priors, kept.sum(axis=1))
        batch = loss.with_counts(np.tile(kept, (len(priors), 1)))
        rates = np.array([adam_rates(weights, p) for p in priors], np.float32).repeat(len(kept), 0)
        steps = min(DEFAULTS.candidate_steps, self._problem.max_steps or DEFAULTS.candidate_steps)

        def objective(point: Floats) -> tuple[float, Floats]:
            self._bar.update(len(priors) / steps)
            value, gradient = prior.penalised(batch, point * rates)
            return value, gradient * rates

        self._bar.total = max(self._bar.total, len(self._losses) + len(priors) + 1)
        point: Any = weights.start.astype(np.float32) / rates
        self._descend(objective, point, schedule(steps), None)
        for candidate, values in zip(candidates, np.split(point * rates, len(priors)), strict=True):
            logs = np.array([loss.log_probs(member) for member in values], dtype=np.float64)
            self._values[candidate] = values[0].astype(np.float64)
            self._losses[candidate] = -(logs * self._held).sum(axis=0)
