"""Targets, and the tables that set figures against them."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

RELATIONS: dict[str, Callable[[float, float], bool]] = {
    "under": operator.lt,
    "at most": operator.le,
    "at least": operator.ge,
}

FAILED = "FAILED"


@dataclass(frozen=True)
class Target:
    relation: str
    limit: float
    form: str  # For str.format, with the unit.

    def __str__(self) -> str:
        return f"{self.relation} {self.form.format(self.limit)}"

    def verdict(self, value: float) -> str:
        return "met" if RELATIONS[self.relation](value, self.limit) else "missed"

    def spread(self, values: Sequence[float]) -> str:
        return f"{self.form.format(min(values))} to {self.form.format(max(values))}"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints Markdown that is also easy to read as it stands."""
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    print(f"\n{title}\n")
    for row in [header, ["-" * width for width in widths], *rows]:
        cells = (cell.ljust(width) for cell, width in zip(row, widths))
        print(f"| {' | '.join(cells)} |", flush=True)
