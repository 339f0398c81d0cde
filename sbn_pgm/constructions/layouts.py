"""What the constructions with logits have in common: deep, "shallow" and "lookup"."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from sbn_pgm.constructions.margins import Margins, error_bound, log_odds
from sbn_pgm.constructions.units import Assembly, LogitUnits
from sbn_pgm.model import Construction, Kernel, Network
from sbn_pgm.model.arrays import Floats, Ints

__all__ = ["Layout"]


class Layout(ABC):
    """Which unit does what in a construction, apart from the target's numbers.

    For each input, the network splits probability in two 2^s − 1 times. Each split has a logit
    θ = log(moved / kept), which one of the `logit_units` holds. All other units are *fixed*: they
    gate, copy or decode, whatever the target is.
    """

    @property
    @abstractmethod
    def widths(self) -> tuple[int, ...]:
        """The widths of the network."""

    @property
    @abstractmethod
    def rows(self) -> Ints:
        """The input code that each θ belongs to."""

    @property
    @abstractmethod
    def record(self) -> Construction:
        """What a saved network needs to find this layout again."""

    @property
    @abstractmethod
    def logit_units(self) -> Sequence[LogitUnits]:
        """The units that hold θ."""

    @abstractmethod
    def masses(self, table: Floats) -> tuple[Floats, Floats]:
        """The mass that each θ moves and keeps, for a 2^d × 2^s table."""

    @abstractmethod
    def grid(self, margins: Margins) -> float:
        """The step that the parameters of the `logit_units` are multiples of."""

    @abstractmethod
    def place_fixed_units(self, net: Assembly, margins: Margins) -> None:
        """Add every unit that is not among the `logit_units`, once those are in place."""

    def build(self, target: Kernel, margins: Margins) -> Network:
        """The network for `target`."""
        net, grid = Assembly(self.widths), self.grid(margins)
        logits = log_odds(*self.masses(target.bit_probs())).clip(-margins.margin, margins.margin)
        for group in self.logit_units:
            group.place(net, logits, margins, grid)
        self.place_fixed_units(net, margins)
        record = replace(
            self.record,
            logits=logits,
            margin=margins.margin,
            idle_margin=margins.idle,
            max_weight=margins.budget,
        )
        return net.network(target, error_bound(net.margins, grid, target.s), record)
