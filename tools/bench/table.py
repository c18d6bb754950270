"""The benchmark's table: a figure in each row, beside its goal."""

from __future__ import annotations

from dataclasses import dataclass, field

from bench.systems import JAX, OURS, PYTORCH

HEADINGS = ("row", OURS, PYTORCH, JAX, "other", "ratio", "spread", "goal", "holds")
WIDTHS = (-22, 11, 10, 10, 18, 7, 14, 9, 6)


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def quantity(value: float, unit: str) -> str:
    return f"{_number(value)} {unit}"


def line(*cells: str) -> str:
    pairs = zip(cells, WIDTHS, strict=True)
    padded = (cell.rjust(width) if width > 0 else cell.ljust(-width) for cell, width in pairs)
    return " ".join(padded).rstrip()


@dataclass
class Row:
    name: str
    ratio: float
    # The same ratio in each round.
    ratios: list[float]
    goal: float | None
    is_ceiling: bool = False
    # By heading.
    figures: dict[str, str] = field(default_factory=dict)

    @property
    def holds(self) -> bool:
        if self.goal is None:
            return True
        return self.ratio <= self.goal if self.is_ceiling else self.ratio >= self.goal

    def __str__(self) -> str:
        spread = f"{_number(min(self.ratios))}-{_number(max(self.ratios))}"
        goal = "" if self.goal is None else f"{'<=' if self.is_ceiling else '>='} {self.goal:.3g}"
        return line(
            self.name,
            *(self.figures.get(heading, "") for heading in HEADINGS[1:5]),
            _number(self.ratio),
            spread if len(self.ratios) > 1 else "",
            goal,
            goal and ("yes" if self.holds else "NO"),
        )
