"""Runs one query on every engine in turn, and checks each answer."""

import functools
import re
from collections.abc import Mapping

from . import answers
from .answers import Row
from .engines import Engine, QueryError, Run, Unfinished
from .results import Measurement
from .suites import STOCK

FINAL_LIMIT = re.compile(r"\blimit\s+\d+\s*;?\s*\Z", re.IGNORECASE)


def measure(
    engines: Mapping[str, Engine], sql: str, runs: int, known: list[Row] | None = None
) -> Measurement:
    """One round to warm up, then `runs` timed ones. Rows must be `known`, or stock's."""
    first, measurement = None, Measurement(has_join=True)
    if known is None:
        try:
            first = engines[STOCK].run(sql)
        except QueryError as error:
            return Measurement(faults={STOCK: f"failed: {error}"})
        measurement.has_join = first.hash_joins > 0
    check = _Check(engines, sql, first or Run(0, known or []))

    names = list(engines)
    for round_number in range(runs + 1):
        # Another engine starts each round, so that none always runs first.
        start = round_number % len(names)
        for name in names[start:] + names[:start]:
            if name in measurement.faults or name in measurement.unfinished:
                continue
            try:
                is_done = (round_number, name) == (0, STOCK)
                run = first if first and is_done else engines[name].run(sql)
                difference = check.difference(name, run.rows)
                fault = difference and f"other rows: {difference}"
            except QueryError as error:
                fault = f"failed: {error}"
            except Unfinished as error:
                measurement.unfinished.append(name)
                measurement.seconds[name] = [error.limit]
                continue
            if fault:
                measurement.faults[name] = fault
                measurement.seconds.pop(name, None)
            elif round_number > 0:
                measurement.seconds.setdefault(name, []).append(run.seconds)
    return measurement


class _Check:
    def __init__(self, engines: Mapping[str, Engine], sql: str, expected: Run) -> None:
        self._expected = expected.rows
        self._sort_columns = expected.sort_columns
        whole_sql, self._has_limit = FINAL_LIMIT.subn("", sql)
        self._whole = functools.cache(lambda name: engines[name].run(whole_sql).rows)

    def difference(self, engine: str, rows: list[Row]) -> str | None:
        expected = self._expected
        if in_order := answers.difference_in_order(rows, expected, self._sort_columns):
            return in_order
        in_rows = answers.difference_in_rows(rows, expected)
        if not in_rows or not self._has_limit:
            return in_rows
        # A LIMIT may keep any of the rows that tie at its edge.
        whole = self._whole(STOCK)
        in_whole = answers.difference_in_rows(self._whole(engine), whole)
        return in_whole or answers.row_missing_from(rows, whole)
