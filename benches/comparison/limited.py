"""Engines in processes of their own, which are ended when a query takes too long.

No engine stops at once when it is asked to, and one that goes on would slow the next.
"""

import multiprocessing
import os
import resource
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection

from . import everyday
from .engines import (
    Bench,
    ComparisonError,
    DataFusion,
    Files,
    QueryError,
    Run,
    Unfinished,
)
from .peers import PEERS, Polars
from .suites import STOCK

# Planning and passing the rows on are not timed, but take a moment too.
GRACE_SECONDS = 0.5


class LimitedDataFusion:
    def __init__(self, start: Callable[[], Bench], side: str, limit: float) -> None:
        self._start, self._side, self._limit = start, side, limit
        self._bench: Bench | None = None

    def run(self, sql: str) -> Run:
        bench = self._bench = self._bench or self._start()
        timer = threading.Timer(self._limit + GRACE_SECONDS, bench.kill)
        timer.start()
        try:
            return DataFusion(bench, self._side).run(sql)
        except QueryError:
            # Stock cannot plan some of the queries, which is no quicker than waiting.
            if self._side != STOCK:
                raise
        except ComparisonError:
            self.close()
        finally:
            timer.cancel()
        raise Unfinished(self._limit)

    def close(self) -> None:
        if self._bench:
            self._bench.close()
        self._bench = None


class LimitedPeer:
    def __init__(self, name: str, threads: int, files: Files, limit: float) -> None:
        self._arguments, self._limit = (name, threads, files), limit
        self._child: tuple[multiprocessing.process.BaseProcess, Connection] | None = (
            None
        )

    def run(self, sql: str) -> Run:
        if not self._child:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_serve, args=(theirs, *self._arguments), daemon=True
            )
            process.start()
            theirs.close()
            ours.recv()
            self._child = process, ours
        connection = self._child[1]
        connection.send(sql)
        try:
            has_reply = connection.poll(self._limit + GRACE_SECONDS)
            reply = connection.recv() if has_reply else None
        except (EOFError, ConnectionError):
            # It ran out of memory.
            reply = None
        if isinstance(reply, Run):
            return reply
        self.close()
        raise QueryError(reply) if reply else Unfinished(self._limit)

    def close(self) -> None:
        if self._child:
            self._child[0].kill()
            self._child[0].join()
        self._child = None


def _serve(connection: Connection, name: str, threads: int, files: Files) -> None:
    """Polars is sent a query's name in place of its text."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    resource.setrlimit(resource.RLIMIT_DATA, (memory * 3 // 4,) * 2)
    peer = PEERS[name](threads)
    peer.open(files, in_memory=False)
    connection.send(None)
    while True:
        query = connection.recv()
        try:
            if isinstance(peer, Polars):
                connection.send(peer.run_frame(everyday.POLARS_QUERIES[query]))
            else:
                connection.send(peer.run(query))
        except QueryError as error:
            connection.send(str(error))
