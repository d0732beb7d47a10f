"""Taking medians in interleaved rounds, and printing them."""

import statistics
from typing import NamedTuple


class Target(NamedTuple):
    """A figure and its bound: the most that it may be, or the `least`."""

    measure: str
    figure: float
    bound: float
    least: bool = False
    unit: str = "x"

    @property
    def is_met(self):
        return self.figure >= self.bound if self.least else self.figure <= self.bound

    @property
    def row(self):
        bound = f"{'at least' if self.least else 'at most'} {self.bound:,g}{self.unit}"
        return [self.measure, f"{shown(self.figure)}{self.unit}", bound, "met" if self.is_met else "**missed**"]


def check(what, found, expected):
    """A figure counts only if the run that gave it was right."""
    if found != expected:
        raise SystemExit(f"{what}: expected {expected!r:.300}, found {found!r:.300}.")


def medians(cases, measure, rounds):
    """For each case, the median of each figure that `measure` gives. Cases take turns, so they share any noise."""
    samples = {case: [] for case in cases}
    for _ in range(rounds):
        for case, taken in samples.items():
            taken.append(measure(case))
    return {
        case: {name: statistics.median(sample[name] for sample in taken) for name in taken[0]}
        for case, taken in samples.items()
    }


def shown(cell):
    if isinstance(cell, str):
        return cell
    return f"{cell:,.0f}" if isinstance(cell, int) or cell >= 100 else f"{cell:.3g}"


def table(title, header, rows):
    lines = [f"| {' | '.join(map(shown, row))} |" for row in [header, ["---"] * len(header), *rows]]
    print(f"\n### {title}\n" if title else "", *lines, sep="\n", flush=True)
