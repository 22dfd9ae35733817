"""What every engine offers, and the two that `dfjoin-bench` holds."""

import contextlib
import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from .answers import Row
from .suites import Query

# Each table's Parquet file, or pattern of files.
Files = dict[str, str]


class ComparisonError(Exception):
    """The comparison cannot go on."""


class QueryError(Exception):
    """An engine could not run one query."""


class Unfinished(Exception):
    """An engine gave no rows within so many seconds."""

    def __init__(self, limit: float) -> None:
        self.limit = limit


@dataclass(frozen=True)
class Run:
    seconds: float
    rows: list[Row]
    # Only DataFusion tells these two.
    hash_joins: int = 0
    sort_columns: Sequence[int] = ()


class Engine(Protocol):
    def run(self, sql: str) -> Run:
        """Times `sql` from its text to its last row."""


class Bench:
    """A `dfjoin-bench serve` process, which makes a suite's data and holds its sessions."""

    def __init__(self, command: Sequence[str]) -> None:
        self.command, pipe = command, subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        suite = self._reply()
        self.version: str = suite["version"]
        self.is_optimised: bool = suite["optimised"]
        self.threads: int = suite["threads"]
        self.files: Files = suite["files"]
        self.queries = [Query(**query) for query in suite["queries"]]

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        with contextlib.suppress(BrokenPipeError):
            self._process.communicate()

    def load(self, case: str) -> tuple[Files, list[Row]]:
        """Makes an in-memory case current. Returns a copy of its tables, and its answer."""
        try:
            reply = self.ask("load", case)
        except QueryError as error:
            raise ComparisonError(f"cannot load {case}: {error}") from error
        return reply["files"], [tuple(map(str, reply["answer"]))]

    def ask(self, request: str, argument: str) -> dict[str, Any]:
        # If the process has gone, reading its reply says so.
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps({request: argument}), file=self._process.stdin, flush=True)
        reply = self._reply()
        if "error" in reply:
            raise QueryError(reply["error"])
        return reply

    def _reply(self) -> dict[str, Any]:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            status = self._process.wait()
            raise ComparisonError(f"dfjoin-bench ended with status {status}")
        return json.loads(line)


@dataclass(frozen=True)
class Respelled:
    """An engine that needs another text for the query."""

    engine: Engine
    text: str

    def run(self, sql: str) -> Run:
        return self.engine.run(self.text)


@dataclass(frozen=True)
class DataFusion:
    """The session of `dfjoin --stock` or of `dfjoin`."""

    bench: Bench
    side: str

    def run(self, sql: str) -> Run:
        reply = self.bench.ask(self.side, sql)
        rows = [
            tuple(float(c["float"]) if isinstance(c, dict) else c for c in row)
            for row in reply["rows"]
        ]
        return Run(reply["seconds"], rows, reply["hash_joins"], reply["sort_columns"])
