"""The command line."""

import argparse
import math
import os
import shutil
from pathlib import Path

from .suites import SUITES

REPOSITORY = Path(__file__).resolve().parents[2]


def parse(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add(
        "--suites",
        type=_names,
        default=list(SUITES),
        metavar="NAMES",
        help=f"which to run (default: {','.join(SUITES)})",
    )
    add(
        "--only",
        type=_names,
        default=[],
        metavar="NAMES",
        help="only these queries or cases, such as q3,q18 or 1m,zipf",
    )
    add(
        "--runs",
        type=int,
        default=3,
        metavar="N",
        help="timed runs on each engine, after one to warm up (default: 3)",
    )
    add(
        "--scale",
        type=float,
        help="scale of every chosen suite (default: "
        + ", ".join(f"{s.name} {s.default_scale}" for s in SUITES.values())
        + ")",
    )
    add(
        "--time-out",
        type=float,
        default=20,
        metavar="SECONDS",
        help="the most that an everyday query may take, and counts as (default: 20)",
    )
    add(
        "--tpcds-queries",
        type=Path,
        metavar="DIR",
        help="folder of .sql files, each with one TPC-DS query",
    )
    add(
        "--data",
        type=Path,
        default=REPOSITORY / "target/data",
        metavar="DIR",
        help="where folders such as tpch-5 are made and reused (default: target/data)",
    )
    add(
        "--out",
        type=Path,
        default=REPOSITORY / "target/comparison",
        metavar="DIR",
        help="where results add up and the report goes (default: target/comparison)",
    )
    add(
        "--bench",
        metavar="FILE",
        help="the dfjoin-bench binary (default: the release build, or else on PATH)",
    )
    add(
        "--resume",
        action="store_true",
        help="skip queries already measured without a fault on this machine and build",
    )
    add(
        "--stop-after",
        type=float,
        default=math.inf,
        metavar="SECONDS",
        help="start no further query after this long",
    )
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--data-only", action="store_true", help="make the data, and time nothing")
    instead(
        "--report-only",
        action="store_true",
        help="write the report from the saved results",
    )
    options = parser.parse_args()

    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]}; choose from {','.join(SUITES)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    if not 0 < options.time_out < math.inf:
        parser.error("--time-out must be a number above 0")
    if options.scale is not None and not 0 < options.scale < math.inf:
        parser.error("--scale must be a number above 0")
    if options.report_only:
        return options
    if "tpcds" in options.suites and not options.tpcds_queries:
        parser.error("TPC-DS needs --tpcds-queries DIR; or leave it out with --suites")
    options.bench = _find_bench(options.bench) or parser.error(
        f"cannot find {options.bench or 'dfjoin-bench'}; build it with"
        " `cargo build --release --workspace --bin dfjoin-bench`, or name it with --bench"
    )
    return options


def _names(text: str) -> list[str]:
    return list(dict.fromkeys(name.strip() for name in text.split(",")))


def _find_bench(named: str | None) -> str | None:
    if named:
        return shutil.which(os.path.abspath(named)) or shutil.which(named)
    target = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target"))
    return shutil.which(target / "release/dfjoin-bench") or shutil.which("dfjoin-bench")
