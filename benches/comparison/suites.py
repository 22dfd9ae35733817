"""The suites of queries, and the engines that run each."""

from dataclasses import dataclass

STOCK, OURS, DUCKDB, POLARS = "stock", "ours", "DuckDB", "Polars"


@dataclass(frozen=True)
class Suite:
    name: str
    title: str
    default_scale: float
    peers: tuple[str, ...]
    in_memory: bool = False

    @property
    def engines(self) -> tuple[str, ...]:
        return (STOCK, OURS, *self.peers)


SUITES = {
    suite.name: suite
    for suite in (
        Suite("joins", "In-memory joins", 1, (DUCKDB, POLARS), in_memory=True),
        Suite("bucketed", "Bucketed lineitem JOIN orders", 5, (DUCKDB, POLARS)),
        Suite("everyday", "Everyday queries", 1, (DUCKDB, POLARS)),
        Suite("tpch", "TPC-H", 5, (DUCKDB,)),
        Suite("tpcds", "TPC-DS", 1, (DUCKDB,)),
    )
}

# The everyday queries with no plain equality join have names that start so.
BEYOND_EQUALITY = ("range_", "or_", "asof_")


@dataclass(frozen=True)
class Query:
    name: str
    title: str
    sql: str
