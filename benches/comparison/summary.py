"""Groups results by suite, and works out the figures that table and chart share."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import geometric_mean

from .results import Result
from .suites import OURS, SUITES, Suite


@dataclass(frozen=True)
class Section:
    """One suite at one scale."""

    suite: Suite
    scale: float
    results: list[Result]

    @property
    def title(self) -> str:
        if self.suite.in_memory and self.scale == 1:
            return self.suite.title
        return f"{self.suite.title}, scale {self.scale:g}"

    @property
    def counted(self) -> list[Result]:
        """Queries with a join that every engine got right: all means cover the same ones."""
        return [
            result
            for result in self.results
            if result.measurement.has_join and not result.measurement.faults
        ]

    def mean_speed(self, engine: str) -> float | None:
        speeds = [result.measurement.speed(engine) for result in self.counted]
        known = [speed for speed in speeds if speed]
        # An engine that lacks some of the queries has no mean.
        return geometric_mean(known) if known and len(known) == len(speeds) else None

    def run_by(self, peer: str) -> list[Result]:
        return [result for result in self.counted if peer in result.measurement.seconds]

    def behind(self, peer: str) -> list[Result]:
        """The counted queries on which ours is not ahead of `peer`."""
        return [
            result
            for result in self.counted
            if (speed := result.measurement.speed(OURS, over=peer)) and speed <= 1
        ]


def sections(results: Iterable[Result]) -> list[Section]:
    order = list(SUITES)
    groups: dict[tuple[str, float], list[Result]] = {}
    for r in sorted(results, key=lambda r: (order.index(r.suite), r.scale, r.position)):
        groups.setdefault((r.suite, r.scale), []).append(r)
    return [
        Section(SUITES[suite], scale, group) for (suite, scale), group in groups.items()
    ]
