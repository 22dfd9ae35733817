#!/usr/bin/env python3
"""Has pyiceberg write through a REST catalog, and checks what dfjoin reads: check_lake_catalog.py DFJOIN.

Run it under .ci/with-seaweedfs, which starts the catalog and its S3 store.
"""

import os
import subprocess
import sys

import pyarrow as pa
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.transforms import BucketTransform

CATALOG = f"http://{os.environ['DFJOIN_TEST_CATALOG']}"
STORE = f"http://{os.environ['DFJOIN_TEST_S3']}"
KEY, SECRET, REGION = "owner", "secret", "us-east-1"
WAREHOUSE = "s3://warehouse/"


def dfjoin(sql: str, *flags: str) -> str:
    environment = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT": STORE,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }
    catalog = [
        "--iceberg-catalog",
        f"lake={CATALOG}",
        "--iceberg-property",
        f"warehouse={WAREHOUSE}",
    ]
    command = [sys.argv[1], "-q", "--format", "csv", *catalog, *flags, "-c", sql]
    return subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def main() -> None:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    store = {
        "s3.endpoint": STORE,
        "s3.access-key-id": KEY,
        "s3.secret-access-key": SECRET,
        "s3.region": REGION,
    }
    catalog = RestCatalog("lake", uri=CATALOG, warehouse=WAREHOUSE, **store)
    catalog.create_namespace("shop")
    rows = pa.table({"k": range(1000)})
    table = catalog.create_table("shop.orders", rows.schema)
    with table.update_spec() as spec:
        spec.add_field("k", BucketTransform(4), "k_bucket")
    table.append(rows)
    table.delete("k < 100")

    sql = "SELECT count(*) n, sum(k) s FROM lake.shop.orders a JOIN lake.shop.orders b USING (k)"
    expected = f"n,s\n900,{sum(range(100, 1000))}\n"
    for flags in ((), ("--local-workers", "2")):
        if (found := dfjoin(sql, *flags)) != expected:
            sys.exit(f"dfjoin {flags} gave {found!r}, not {expected!r}")
    print("dfjoin reads the catalog's table")


if __name__ == "__main__":
    main()
