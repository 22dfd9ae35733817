"""lineitem JOIN orders, on the bucketed copies that `dfjoin-bench bucket` writes."""

import subprocess
from pathlib import Path

from .engines import Bench, ComparisonError, Files, QueryError
from .suites import OURS, STOCK, Query

BUCKETS = 64

QUERY = Query(
    name=f"colocated-{BUCKETS}",
    title=f"{BUCKETS} buckets a side",
    sql="SELECT count(*), sum(l_extendedprice), sum(o_totalprice)"
    " FROM l JOIN o ON l_orderkey = o_orderkey",
)


def write(binary: str, tpch: Path, scale: str) -> Files:
    """Makes the copies that the TPC-H folder lacks."""
    flags = [f"--dir={tpch}", f"--scale={scale}", f"--only={QUERY.name}", "--runs=0"]
    command = [binary, "bucket", *flags]
    if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode:
        raise ComparisonError("dfjoin-bench could not write the bucketed tables")
    return {
        alias: str(tpch / "_bucketed" / f"{table}_{BUCKETS}_spark" / "*.parquet")
        for alias, table in (("l", "lineitem"), ("o", "orders"))
    }


def register(bench: Bench) -> None:
    """Ours finds each folder's layout in its manifest; stock sees plain Parquet."""
    for table, pattern in bench.files.items():
        folder = Path(pattern).parent.as_uri()
        sql = f"CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION '{folder}/'"
        try:
            for side in (STOCK, OURS):
                bench.ask(side, sql)
        except QueryError as error:
            raise ComparisonError(f"cannot open {folder}: {error}") from error
