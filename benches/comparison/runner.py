"""Sets the engines up for each suite, and measures its queries."""

import hashlib
import platform
import re
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from . import bucketed, everyday
from .engines import Bench, ComparisonError, DataFusion, Engine, Respelled
from .limited import LimitedDataFusion, LimitedPeer
from .measure import measure
from .peers import PEERS, DuckDB
from .results import Measurement, Result, Results
from .suites import DUCKDB, OURS, POLARS, STOCK, SUITES, Query, Suite


class Runner:
    def __init__(self, options: Namespace, results: Results) -> None:
        self._options = options
        self._results = results
        self._deadline = time.monotonic() + options.stop_after
        self._build = hashlib.sha256(Path(options.bench).read_bytes()).hexdigest()[:8]
        # Each run measures at least one query, so that repeated runs come to an end.
        self._has_begun = False
        # How many queries --stop-after has put off.
        self.left = 0

    def run(self) -> Iterator[Result]:
        suites = [SUITES[name] for name in self._options.suites]
        with ExitStack() as stack:
            # All are opened first, so that bad input shows before anything is timed.
            benches = [stack.enter_context(self._open(suite)) for suite in suites]
            names = dict.fromkeys(q.name for bench in benches for q in bench.queries)
            if unknown := [name for name in self._options.only if name not in names]:
                raise ComparisonError(
                    f"there is no query {unknown[0]}; choose from {','.join(names)}"
                )
            if self._options.data_only:
                return
            for suite, bench in zip(suites, benches, strict=True):
                yield from self._run_suite(suite, bench)
                bench.close()

    @contextmanager
    def _open(self, suite: Suite) -> Iterator[Bench]:
        options, scale = self._options, f"{self._scale(suite):g}"
        served = "tpch" if suite.name == "bucketed" else suite.name
        kept = options.data.resolve() / f"{served}-{scale}"
        with tempfile.TemporaryDirectory() as scratch:
            command = [options.bench, "serve", served, f"--scale={scale}"]
            command.append(f"--data={scratch if suite.in_memory else kept}")
            if options.tpcds_queries:
                command.append(f"--queries={options.tpcds_queries}")
            if suite.name == "everyday":
                command = [*command[:5], f"--queries={everyday.QUERIES}"]
                files = everyday.write(kept, self._scale(suite))
            with closing(Bench(command)) as bench:
                if suite.name == "everyday":
                    bench.files = files
                if suite.name == "bucketed":
                    bench.files = bucketed.write(options.bench, kept, scale)
                    bench.queries = [bucketed.QUERY]
                    bucketed.register(bench)
                yield bench

    def _run_suite(self, suite: Suite, bench: Bench) -> Iterator[Result]:
        setup = self._setup(bench)
        peers = {name: PEERS[name](bench.threads) for name in suite.peers}
        for peer in peers.values():
            peer.open(bench.files, in_memory=False)
        engines: dict[str, Engine] = {
            side: DataFusion(bench, side) for side in (STOCK, OURS)
        }
        engines.update(peers)

        for position, query in enumerate(bench.queries):
            if not self._is_wanted(suite, query, setup):
                continue
            if self._has_begun and time.monotonic() > self._deadline:
                self.left += 1
                continue
            self._has_begun = True
            known = None
            if suite.in_memory:
                files, known = bench.load(query.name)
                for peer in peers.values():
                    peer.open(files, in_memory=True)
                # Deleted now, they are not written to disk during a timed run.
                for file in files.values():
                    Path(file).unlink()
            if suite.name == "everyday":
                measurement = self._measure_everyday(bench, query)
            else:
                measurement = measure(engines, query.sql, self._options.runs, known)
            yield Result(
                suite=suite.name,
                scale=self._scale(suite),
                name=query.name,
                title=query.title,
                position=position,
                suite_size=len(bench.queries),
                setup=setup,
                measurement=measurement,
            )

    def _measure_everyday(self, bench: Bench, query: Query) -> Measurement:
        oracle = DuckDB(bench.threads)
        oracle.open(bench.files, in_memory=False)
        check = everyday.check_for(query.name, query.sql)
        known, limit = oracle.run(check).rows, self._options.time_out
        with ExitStack() as stack:
            engines: dict[str, Engine] = {
                side: stack.enter_context(
                    closing(
                        LimitedDataFusion(lambda: Bench(bench.command), side, limit)
                    )
                )
                for side in (STOCK, OURS)
            }
            # DuckDB spells an as-of join in its own way.
            texts = {DUCKDB: check if "MATCH_CONDITION" in query.sql else query.sql}
            if query.name in everyday.POLARS_QUERIES:
                texts[POLARS] = query.name
            for name, text in texts.items():
                peer = LimitedPeer(name, bench.threads, bench.files, limit)
                engines[name] = Respelled(stack.enter_context(closing(peer)), text)
            return measure(engines, query.sql, self._options.runs, known)

    def _is_wanted(self, suite: Suite, query: Query, setup: str) -> bool:
        if self._options.only and query.name not in self._options.only:
            return False
        saved = self._results.by_key.get((suite.name, self._scale(suite), query.name))
        is_done = saved and saved.setup == setup and not saved.measurement.faults
        return not (self._options.resume and is_done)

    def _scale(self, suite: Suite) -> float:
        return self._options.scale or suite.default_scale

    def _setup(self, bench: Bench) -> str:
        peers = ", ".join(f"{name} {peer.version}" for name, peer in PEERS.items())
        build = "build" if bench.is_optimised else "**unoptimised** build"
        return (
            f"{_processor()}, {bench.threads} threads, {platform.system()};"
            f" DataFusion {bench.version}, {peers}; dfjoin-bench {build} {self._build}"
        )


def _processor() -> str:
    linux = Path("/proc/cpuinfo")
    model = linux.exists() and re.search(r"model name\s*: (.+)", linux.read_text())
    return model[1] if model else platform.machine()
