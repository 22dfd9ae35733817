"""DuckDB and Polars, each with its default settings for speed."""

import re
import time
import warnings
from collections.abc import Callable

import duckdb
import polars

from .answers import cell
from .engines import ComparisonError, Files, QueryError, Run
from .suites import DUCKDB, POLARS

# The call that it recommends binds each query twice, which costs DuckDB more.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result")


class DuckDB:
    version = duckdb.__version__

    def __init__(self, threads: int) -> None:
        self._connection = duckdb.connect(config={"threads": threads})
        self._connection.execute("SET enable_progress_bar = false")
        # So that ORDER BY means what it does in DataFusion.
        self._connection.execute(
            "SET default_null_order = 'nulls_last_on_asc_first_on_desc'"
        )

    def open(self, files: Files, in_memory: bool) -> None:
        kind = "TABLE" if in_memory else "VIEW"
        for table, path in files.items():
            quoted = path.replace("'", "''")
            self._connection.execute(
                f"CREATE OR REPLACE {kind} {table} AS FROM '{quoted}'"
            )

    def run(self, sql: str) -> Run:
        sql = re.sub(r"\bLEFT (?=(SEMI|ANTI) JOIN\b)", "", sql)
        try:
            started = time.perf_counter()
            # Into Arrow, as the others' results are: making Python objects is not timed.
            result = self._connection.execute(sql).to_arrow_table()
            seconds = time.perf_counter() - started
        except duckdb.Error as error:
            raise QueryError(str(error)) from error
        rows = zip(*(column.to_pylist() for column in result.columns), strict=True)
        return Run(seconds, [tuple(map(cell, row)) for row in rows])


class Polars:
    version = polars.__version__

    def __init__(self, threads: int) -> None:
        if polars.thread_pool_size() != threads:
            raise ComparisonError(
                f"Polars has {polars.thread_pool_size()} threads and the others"
                f" {threads}; set POLARS_MAX_THREADS={threads}"
            )
        self._tables: dict[str, polars.LazyFrame] = {}

    def open(self, files: Files, in_memory: bool) -> None:
        for table, path in files.items():
            scan = polars.scan_csv if path.endswith(".csv") else polars.scan_parquet
            frame = scan(path)
            if in_memory:
                frame = frame.collect().rechunk().lazy()
            self._tables[table] = frame

    def run(self, sql: str) -> Run:
        context = polars.SQLContext(self._tables)
        return self.run_frame(lambda _: context.execute(sql, eager=False))

    def run_frame(
        self, query: Callable[[dict[str, polars.LazyFrame]], polars.LazyFrame]
    ) -> Run:
        try:
            started = time.perf_counter()
            frame = query(self._tables).collect()
            seconds = time.perf_counter() - started
        except polars.exceptions.PolarsError as error:
            raise QueryError(str(error)) from error
        return Run(seconds, [tuple(map(cell, row)) for row in frame.rows()])


PEERS: dict[str, type[DuckDB | Polars]] = {DUCKDB: DuckDB, POLARS: Polars}
