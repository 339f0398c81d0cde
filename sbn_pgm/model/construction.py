"""The record of how a network was constructed."""

from dataclasses import dataclass

__all__ = ["Construction"]


@dataclass(frozen=True, eq=False)
class Construction:
    """How a network was constructed. Every field is a JSON scalar or a NumPy array."""

    method: str
    j: int | None = None
    schedule: str | None = None

    def __str__(self) -> str:
        return self.method if self.j is None else f"{self.method}, j = {self.j}, {self.schedule}"
