"""Checks that Spark reads what dfjoin writes as bucketed tables, and the other way round.

Usage: python spark_reads_our_tables.py PATH_TO_DFJOIN

Needs pyspark and Java 17 or later. Spark runs in local mode, in a temporary folder.
"""

import argparse
import os
import subprocess
import tempfile
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

from pyspark.sql import SparkSession

BUCKETS = 8
CUSTOMERS = 1_000
ORDERS = 20_000
REGIONS = ["east", "west/é", "50% north"]
EPOCH = datetime.fromisoformat("1970-01-01")

COLUMNS = {
    "customers": "k BIGINT, name STRING",
    "orders": "k BIGINT, amount BIGINT, placed {timestamp}, region STRING",
}
PARTITIONS = {"customers": "", "orders": "PARTITIONED BY (region)"}
ROWS = {
    "customers": f"SELECT value, concat('c', value) FROM range({CUSTOMERS})",
    "orders": f"""SELECT nullif(value % 1100, 7), value, to_timestamp(value),
        make_array({", ".join(f"'{region}'" for region in REGIONS)})[value % 3 + 1]
        FROM range({ORDERS})""",
}


def expect(what: str, holds: bool) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {what}")
    print(f"ok: {what}")


def run_dfjoin(dfjoin: Path, *args: str) -> str:
    command = [str(dfjoin), "--quiet", "--format", "csv", *args]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_tables(dfjoin: Path, lake: Path) -> None:
    for table, columns in COLUMNS.items():
        run_dfjoin(
            dfjoin,
            "-c",
            f"""CREATE EXTERNAL TABLE t ({columns.format(timestamp="TIMESTAMP")})
                STORED AS PARQUET {PARTITIONS[table]} LOCATION '{lake / table}/'
                OPTIONS ('bucket.columns' 'k', 'bucket.count' '{BUCKETS}', 'bucket.hash' 'spark');
                INSERT INTO t {ROWS[table]}""",
        )


def declare_tables(spark: SparkSession, lake: Path) -> None:
    for table, columns in COLUMNS.items():
        spark.sql(
            f"""CREATE TABLE {table} ({columns.format(timestamp="TIMESTAMP_NTZ")}) USING parquet
                {PARTITIONS[table]} CLUSTERED BY (k) INTO {BUCKETS} BUCKETS
                LOCATION '{lake / table}'"""
        )
    spark.sql("MSCK REPAIR TABLE orders")


def check_spark_joins(spark: SparkSession) -> None:
    sql = "SELECT name, amount, placed, region FROM orders JOIN customers USING (k)"
    plan = spark.sql(f"EXPLAIN {sql}").collect()[0][0]
    expect("Spark reads both tables by bucket", plan.count("Bucketed: true") == 2)
    expect("Spark's join has no exchange", "Exchange" not in plan)

    expected = Counter(
        (f"c{n % 1100}", n, EPOCH + timedelta(seconds=n), REGIONS[n % 3])
        for n in range(ORDERS)
        if n % 1100 < CUSTOMERS and n % 1100 != 7
    )
    rows = Counter(tuple(row) for row in spark.sql(sql).collect())
    expect(f"Spark's join gives the {expected.total()} expected rows", rows == expected)
    expect_rows_in_their_buckets(spark)


def expect_rows_in_their_buckets(spark: SparkSession) -> None:
    in_name = r"CAST(regexp_extract(_metadata.file_name, '_(\\d+)\\.c000', 1) AS INT)"
    misplaced = f"SELECT k FROM orders WHERE pmod(hash(k), {BUCKETS}) <> {in_name}"
    expect("each row is in Spark's bucket for it", spark.sql(misplaced).count() == 0)


def check_spark_appends(spark: SparkSession, dfjoin: Path, lake: Path) -> None:
    spark.sql(
        """INSERT INTO orders
           SELECT id, 1, TIMESTAMP_NTZ '2024-01-01 00:00:00', 'west/é' FROM range(500)"""
    )
    output = run_dfjoin(
        dfjoin,
        "--tables",
        str(lake),
        "-c",
        """SET bucket_join.verify = 'full';
           SELECT sum(amount) FROM orders WHERE region = 'west/é'""",
    )
    expected = sum(range(1, ORDERS, 3)) + 500
    expect(
        "dfjoin sees the rows that Spark appends", output.split()[-1] == str(expected)
    )


def check_spark_reads_changes(spark: SparkSession, dfjoin: Path, lake: Path) -> None:
    def after(statement: str, what: str, expected: Counter[tuple[str, int]]) -> None:
        run_dfjoin(dfjoin, "--tables", str(lake), "-c", statement)
        spark.sql("REFRESH TABLE orders")
        rows = spark.sql("SELECT region, amount FROM orders").collect()
        found = Counter((row.region, row.amount) for row in rows)
        expect(f"Spark reads the {expected.total()} rows {what}", found == expected)
        expect_rows_in_their_buckets(spark)

    rows = Counter((REGIONS[n % 3], n) for n in range(ORDERS) if n % 3 != 0)
    rows[("west/é", 1)] += 500
    rows[("east", -1)] = 300
    after(
        """INSERT OVERWRITE orders
           SELECT value, -1, to_timestamp(0), 'east' FROM range(300)""",
        "after an overwrite",
        rows,
    )
    after("OPTIMIZE orders", "after OPTIMIZE", rows)
    files = len(spark.table("orders").inputFiles())
    expect("OPTIMIZE left one file in each bucket", files == BUCKETS * len(REGIONS))
    del rows[("east", -1)]
    after("DELETE FROM orders WHERE region = 'east'", "after DELETE", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dfjoin", type=Path, help="the dfjoin binary")
    dfjoin = parser.parse_args().dfjoin.resolve()

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as folder:
        lake = Path(folder) / "lake"
        write_tables(dfjoin, lake)
        spark = (
            SparkSession.builder.master("local[1]")
            .config("spark.ui.enabled", "false")
            .config("spark.ui.showConsoleProgress", "false")
            .config("spark.sql.warehouse.dir", str(Path(folder) / "warehouse"))
            .config("spark.sql.autoBroadcastJoinThreshold", "-1")
            .getOrCreate()
        )
        try:
            print(f"Spark {spark.version}")
            declare_tables(spark, lake)
            check_spark_joins(spark)
            check_spark_appends(spark, dfjoin, lake)
            check_spark_reads_changes(spark, dfjoin, lake)
        finally:
            spark.stop()


if __name__ == "__main__":
    main()
