"""Measurements, kept in a file so that separate runs add up to one report."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .engines import ComparisonError
from .suites import STOCK

FORMAT_VERSION = 1


@dataclass
class Measurement:
    """What one query did on each engine."""

    has_join: bool = False
    seconds: dict[str, list[float]] = field(default_factory=dict)
    # An engine that failed or gave other rows has a fault, and no times.
    faults: dict[str, str] = field(default_factory=dict)
    # The engines that gave no rows in time. The limit stands as their time.
    unfinished: list[str] = field(default_factory=list)

    def speed(self, engine: str, over: str = STOCK) -> float | None:
        """How many times as fast `engine` is, by the shortest runs."""
        if engine not in self.seconds or over not in self.seconds:
            return None
        return min(self.seconds[over]) / min(self.seconds[engine])


@dataclass
class Result:
    suite: str
    scale: float
    name: str
    title: str
    # The query's place in its suite, and how many the suite has.
    position: int
    suite_size: int
    # Machine, threads, versions and build: what must be equal for figures to add up.
    setup: str
    measurement: Measurement

    @property
    def key(self) -> tuple[str, float, str]:
        return self.suite, self.scale, self.name


class Results:
    """The newest result of each query."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self.by_key = {result.key: result for result in self._read()}

    def add(self, result: Result) -> None:
        """Saves at once, so that an interrupted run loses one query at most."""
        self.by_key[result.key] = result
        results = [asdict(result) for result in self.by_key.values()]
        partial = self._file.with_suffix(".partial")
        partial.write_text(json.dumps({"version": FORMAT_VERSION, "results": results}))
        partial.replace(self._file)

    def _read(self) -> list[Result]:
        if not self._file.exists():
            return []
        try:
            stored = json.loads(self._file.read_bytes())
            if stored["version"] != FORMAT_VERSION:
                raise ValueError(f"its format is version {stored['version']}")
            return [
                Result(**r | {"measurement": Measurement(**r["measurement"])})
                for r in stored["results"]
            ]
        except (ValueError, KeyError, TypeError) as error:
            raise ComparisonError(
                f"cannot read {self._file} ({error}); name another --out folder"
            ) from error
