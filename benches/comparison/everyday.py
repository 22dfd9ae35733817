"""A made-up web shop, and queries of the kinds that TPC lacks."""

import re
from collections.abc import Callable
from pathlib import Path

import duckdb
import polars
from polars import col

from .engines import Files

FOLDER = Path(__file__).resolve().parents[1] / "everyday"
QUERIES = FOLDER / "queries"
SEED = 1

Tables = dict[str, polars.LazyFrame]


def write(folder: Path, scale: float) -> Files:
    """Makes the files that `folder` lacks. A table whose name ends in `_csv` is CSV."""
    script = (FOLDER / "tables.sql").read_text(encoding="utf-8")
    folder.mkdir(parents=True, exist_ok=True)
    files: Files = {}
    with duckdb.connect() as db:
        db.execute(f"CREATE MACRO seed() AS {SEED}")
        db.execute(f"CREATE MACRO scaled(n) AS floor(n * {scale:e})::BIGINT")
        db.execute(script)
        for table in re.findall(r"CREATE VIEW (\w+)", script):
            kind = "csv" if table.endswith("_csv") else "parquet"
            file, partial = folder / f"{table}.{kind}", folder / "_partial"
            if not file.exists():
                db.execute(f"COPY (FROM {table}) TO ? (FORMAT {kind})", [str(partial)])
                partial.replace(file)
            quoted = str(file).replace("'", "''")
            db.execute(f"CREATE OR REPLACE VIEW {table} AS FROM '{quoted}'")
            files[table] = str(file)
    return files


def check_for(name: str, sql: str) -> str:
    """A query with the same rows that DuckDB can finish."""
    other = FOLDER / "checks" / f"{name}.sql"
    return other.read_text(encoding="utf-8") if other.exists() else sql


def _buys(tables: Tables) -> polars.LazyFrame:
    return tables["events"].filter(col("kind") == "buy")


def _asof_latest(tables: Tables) -> polars.LazyFrame:
    # The SQL does not say that its inputs are sorted, and join_asof needs that.
    events, quotes = tables["events"].sort("happened"), tables["quotes"].sort("quoted")
    return events.join_asof(
        quotes,
        left_on="happened",
        right_on="quoted",
        by="currency",
        check_sortedness=False,
    ).select(polars.len(), (col("amount") * col("rate")).sum())


def _valid(key: str) -> list[polars.Expr]:
    return [
        col(key) == col(f"{key}_right"),
        col("happened") >= col("valid_from"),
        col("happened") < col("valid_to"),
    ]


# Polars has these joins only as methods, and join_where only as an inner join.
POLARS_QUERIES: dict[str, Callable[[Tables], polars.LazyFrame]] = {
    "asof_latest": _asof_latest,
    "range_band": lambda t: (
        t["products"]
        .join_where(
            t["products"],
            col("cents_right") >= col("cents") - 20,
            col("cents_right") <= col("cents") + 20,
            col("product_id") != col("product_id_right"),
        )
        .select(polars.len())
    ),
    "range_history": lambda t: (
        t["events"]
        .join_where(t["tier_history"], *_valid("user_id"))
        .select(polars.len(), col("level").sum())
    ),
    "range_lookup": lambda t: (
        _buys(t)
        .join_where(t["ip_ranges"], col("ip") >= col("low"), col("ip") <= col("high"))
        .select(polars.len(), col("country").n_unique())
    ),
    "range_overlap": lambda t: (
        t["bookings"]
        .join_where(
            t["bookings"],
            col("room") == col("room_right"),
            col("starts") < col("ends_right"),
            col("starts_right") < col("ends"),
            col("booking_id") < col("booking_id_right"),
        )
        .select(polars.len(), (col("booking_id") - col("booking_id_right")).sum())
    ),
    "range_with_key": lambda t: (
        _buys(t)
        .join_where(t["rates"], *_valid("currency"))
        .select(polars.len(), (col("amount") * col("rate")).sum())
    ),
}
