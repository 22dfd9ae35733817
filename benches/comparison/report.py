"""Writes the results as Markdown."""

from collections import Counter
from collections.abc import Sequence
from statistics import geometric_mean

from .results import Measurement, Result
from .suites import BEYOND_EQUALITY, DUCKDB, OURS, POLARS, STOCK
from .summary import Section

# The most time that ours may take, over stock's, before a query is listed.
SLOWER_LIMIT = 1.1


def markdown(sections: Sequence[Section], chart_file: str) -> str:
    parts = [
        "# Beside stock DataFusion, DuckDB and Polars",
        overview(sections),
        f"![Speed over stock DataFusion]({chart_file})",
    ]
    for section in sections:
        parts += [f"## {section.title}", _queries(section)]
    return "\n\n".join(parts) + "\n"


def overview(sections: Sequence[Section]) -> str:
    """Everything but the tables of single queries."""
    results = [(section, result) for section in sections for result in section.results]
    slower = [
        f"{section.title}, {result.title}: {text}"
        for section, result in results
        if (text := _slowdown(result.measurement))
    ]
    faults = [
        f"{section.title}, {result.title}, {engine}: {' '.join(fault.split())[:400]}"
        for section, result in results
        for engine, fault in result.measurement.faults.items()
    ]
    setups = Counter(result.setup for _, result in results)
    return "\n\n".join(
        [
            "Speed over stock, by geometric mean of the queries with a join:",
            _means(sections),
            *(_over_duckdb(s) for s in sections if s.suite.name == "everyday"),
            _list(f"More than {SLOWER_LIMIT - 1:.0%} slower than stock", slower),
            _list("Failures and differing answers, left out of the means", faults),
            _list(
                "Measured on" if len(setups) == 1 else "**Mixed set-ups**",
                [f"{setup} ({count} measured)" for setup, count in setups.items()],
            ),
        ]
    )


def progress_line(result: Result, engines: Sequence[str]) -> str:
    measurement = result.measurement
    times = "".join(
        f"  {engine} {_milliseconds(measurement, engine):>8}" for engine in engines
    )
    speed = _ratio(measurement.speed(OURS))
    faults = "".join(f"\n  {e}: {fault}" for e, fault in measurement.faults.items())
    return f"{result.suite:<8} {result.name:<20}{times} ms  {speed:>6} stock{faults}"


def _means(sections: Sequence[Section]) -> str:
    peers = (DUCKDB, POLARS)
    header = ["Work", "Measured", "In the mean", OURS, *peers]
    rows = []
    for section in sections:
        counted = len(section.counted)
        rows.append(
            [
                section.title,
                f"{len(section.results)} of {section.results[-1].suite_size}",
                str(counted),
                *(_ratio(section.mean_speed(engine)) for engine in (OURS, *peers)),
                *(
                    f"{both - len(section.behind(peer))} of {both}"
                    if (both := len(section.run_by(peer)))
                    else "-"
                    for peer in peers
                ),
            ]
        )
    return _table([*header, *(f"Ahead of {peer}" for peer in peers)], rows)


def _over_duckdb(section: Section) -> str:
    lines = []
    for title, is_beyond in (("range, OR and as-of", True), ("others", False)):
        speeds = [
            speed
            for result in section.counted
            if result.name.startswith(BEYOND_EQUALITY) == is_beyond
            and (speed := result.measurement.speed(OURS, over=DUCKDB))
        ]
        if speeds:
            mean, least = _ratio(geometric_mean(speeds)), _ratio(min(speeds))
            lines.append(f"{len(speeds)} {title}: {mean}, and at least {least}")
    marks = "An engine marked > gave no rows in that time, which counts as its own"
    return _list(f"{marks}. {section.title}, our speed over DuckDB's", lines)


def _queries(section: Section) -> str:
    engines = section.suite.engines
    others = engines[1:]
    header = ["Query", *(f"{e} (ms)" for e in engines), *others]
    rows = []
    for result in section.results:
        measurement = result.measurement
        has_no_join = STOCK in measurement.seconds and not measurement.has_join
        rows.append(
            [
                result.title + (" (no join)" if has_no_join else ""),
                *(_milliseconds(measurement, engine) for engine in engines),
                *(_ratio(measurement.speed(engine)) for engine in others),
            ]
        )
    means = [_ratio(section.mean_speed(engine)) for engine in others]
    return _table(header, [*rows, ["geometric mean", *[""] * len(engines), *means]])


def _slowdown(measurement: Measurement) -> str | None:
    time_ratio = measurement.speed(STOCK, over=OURS)
    if time_ratio is None or time_ratio <= SLOWER_LIMIT:
        return None
    ours, stock = measurement.seconds[OURS], measurement.seconds[STOCK]
    noise = "; the runs overlap, so it may be noise" if min(ours) <= max(stock) else ""
    return f"{time_ratio - 1:.0%} ({_range(ours)} against {_range(stock)}{noise})"


def _range(seconds: Sequence[float]) -> str:
    return f"{min(seconds) * 1e3:.1f} to {max(seconds) * 1e3:.1f} ms"


def _milliseconds(measurement: Measurement, engine: str) -> str:
    if engine in measurement.faults:
        return "fault"
    seconds = measurement.seconds.get(engine)
    if seconds and engine in measurement.unfinished:
        return f">{seconds[0] * 1e3:.0f}"
    return f"{min(seconds) * 1e3:.1f}" if seconds else "-"


def _ratio(speed: float | None) -> str:
    return "-" if speed is None else f"{speed:.2f}x"


def _list(title: str, items: Sequence[str]) -> str:
    if not items:
        return f"{title}: none."
    return f"{title}:\n\n" + "\n".join(f"- {item}" for item in items)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
