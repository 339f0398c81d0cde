"""What `cross_check` found."""

from dataclasses import asdict, dataclass
from typing import Literal

import pandas as pd

from sbn_pgm.model import display

__all__ = ["Report", "Row"]


@dataclass(frozen=True)
class Row:
    """One engine's result.

    Attributes:
        engine: "sbn_pgm", "pgmpy" or "Pyro".
        status: Ours is the "reference" that the others are held to.
        method: Whether its probabilities were computed, or counted in samples.
        difference: The largest from ours in any probability; in a sampled row, mostly noise.
        seconds: Its time, with the export and without imports.
        inputs_checked: How many rows of p(y|x) were compared.
        note: Why it was not run or was sampled, and whether only some inputs were checked.
    """

    engine: str
    status: Literal["reference", "agrees", "differs", "not run"]
    method: Literal["exact", "sampled"] | None = None
    difference: float | None = None
    seconds: float | None = None
    inputs_checked: int = 0
    note: str = ""


@dataclass(frozen=True, repr=False)
class Report:
    """What `cross_check` returns. It is true if it is `ok`.

    Attributes:
        rows: A row for each engine, ours first.

    Example:
        >>> ours, pyro = Row("sbn_pgm", "reference"), Row("Pyro", "differs", "exact", 0.25)
        >>> report = Report((ours, pyro))
        >>> report.ok, report.to_frame()["difference"].tolist()
        (False, [nan, 0.25])
    """

    rows: tuple[Row, ...]

    @property
    def ok(self) -> bool:
        """Whether an outside engine agrees with ours, and none differs."""
        statuses = {row.status for row in self.rows}
        return "agrees" in statuses and "differs" not in statuses

    @property
    def exact(self) -> bool:
        """Whether an outside engine agrees by computing, and not only by sampling."""
        return any((row.status, row.method) == ("agrees", "exact") for row in self.rows)

    def __bool__(self) -> bool:
        # Otherwise `assert cross_check(net)` could never fail.
        return self.ok

    def to_frame(self) -> pd.DataFrame:
        """The rows as a table, indexed by engine."""
        frame = pd.DataFrame(map(asdict, self.rows)).set_index("engine")
        return frame.astype({"difference": float, "seconds": float})

    def _title(self) -> str:
        if self.ok:
            return "Cross-check: ok" if self.exact else "Cross-check: ok, by samples alone"
        differs = any(row.status == "differs" for row in self.rows)
        return f"Cross-check: not ok, {'engines differ' if differs else 'nothing was compared'}"

    def cells(self) -> pd.DataFrame:
        """The main columns of `to_frame`, as text."""
        cells = {
            row.engine: {
                "status": row.status,
                "method": row.method or "",
                "difference": "" if row.difference is None else f"{row.difference:.1e}",
                "seconds": "" if row.seconds is None else f"{row.seconds:.3f}",
            }
            for row in self.rows
        }
        return pd.DataFrame(cells).T

    def notes(self) -> list[str]:
        """The rows' notes, each after the name of its engine."""
        return [f"{row.engine}: {row.note}" for row in self.rows if row.note]

    def __repr__(self) -> str:
        return "\n".join([self._title(), self.cells().to_string(), *self.notes()])

    def _repr_html_(self) -> str:
        return display.html(self._title(), self.cells(), self.notes())
