"""Decides whether two engines gave the same rows."""

import math
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

# Whatever is neither NULL nor a float is compared as text.
Cell = None | float | str
Row = tuple[Cell, ...]

# A sum of floats depends on the order of its rows, by about this much at most.
FLOAT_TOLERANCE = 1e-9

# Where DuckDB divides into a float, DataFusion cuts a decimal off after at least this
# many places. Further places are no surer: a query may add or multiply such quotients.
QUOTIENT_PLACES = 4


def cell(value: object) -> Cell:
    """A Python value, written as Arrow writes it."""
    if value is None or isinstance(value, float):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def difference_in_rows(actual: Sequence[Row], expected: Sequence[Row]) -> str | None:
    """How the rows differ, in any order."""
    rows = [*actual, *expected]
    inexact = {i for row in rows for i, c in enumerate(row) if isinstance(c, float)}

    # Inexact columns only break ties: their last digits could order two answers apart.
    def key(row: Row) -> tuple[list[str], list[float]]:
        exact = [_plain(c) for i, c in enumerate(row) if i not in inexact]
        return exact, [_rank(c) for i, c in enumerate(row) if i in inexact]

    return _first_difference(sorted(actual, key=key), sorted(expected, key=key))


def difference_in_order(
    actual: Sequence[Row], expected: Sequence[Row], keys: Sequence[int]
) -> str | None:
    """How the sequence of values in the `keys` columns differs."""

    def select(rows: Sequence[Row]) -> list[Row]:
        return [tuple(row[key] for key in keys if key < len(row)) for row in rows]

    return _first_difference(select(actual), select(expected))


def row_missing_from(rows: Sequence[Row], whole: Sequence[Row]) -> str | None:
    """A row that `whole` does not hold."""
    identical = set(whole)
    for row in rows:
        if row not in identical and not any(_rows_agree(row, r) for r in whole):
            return f"unexpected row {row}"
    return None


def _first_difference(actual: Sequence[Row], expected: Sequence[Row]) -> str | None:
    if len(actual) != len(expected):
        return f"{len(actual)} rows, expected {len(expected)}"
    for row, expected_row in zip(actual, expected, strict=True):
        if not _rows_agree(row, expected_row):
            return f"{row}, expected {expected_row}"
    return None


def _rows_agree(a: Row, b: Row) -> bool:
    return a == b or (len(a) == len(b) and all(map(_cells_agree, a, b)))


def _cells_agree(a: Cell, b: Cell) -> bool:
    if a is None or b is None:
        return a is b
    if isinstance(a, str) and isinstance(b, str):
        return _plain(a) == _plain(b)
    x, y = _number(a), _number(b)
    if x is None or y is None:
        return False
    cut_off = 10.0**-QUOTIENT_PLACES if _is_quotient(a) or _is_quotient(b) else 0
    is_close = math.isclose(x, y, rel_tol=FLOAT_TOLERANCE, abs_tol=cut_off)
    return is_close or (math.isnan(x) and math.isnan(y))


def _is_quotient(value: float | str) -> bool:
    return isinstance(value, str) and len(value.partition(".")[2]) >= QUOTIENT_PLACES


def _plain(value: Cell) -> str:
    """Text in which 1.50 and 1.5 are equal, since engines choose their own scales."""
    if isinstance(value, str) and "." in value and _number(value) is not None:
        value = value.rstrip("0").rstrip(".")
    return repr(value)


def _rank(value: Cell) -> float:
    number = None if value is None else _number(value)
    return math.inf if number is None or math.isnan(number) else number


def _number(value: float | str) -> float | None:
    try:
        return float(Decimal(value))
    except (InvalidOperation, ValueError):
        return None
