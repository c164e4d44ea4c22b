"""A pytest process that runs one version's benchmarks when, and as often as, it is told to.

It sends the names of its benchmarks, and then is sent one name at a time. For each it sends READY,
answers every request for a number of calls with their least time until it is sent 0, and ends with
an `Outcome`, which takes READY's place if the benchmark never got that far.
"""

import random
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import pytest

import fastequiv
from bench.tools.measuring import timed
from bench.tools.protocol import READY, Outcome


class Worker:
    __name__ = "bench-worker"  # by which the `measure` fixture finds it

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.outcome = Outcome()

    def pytest_collectreport(self, report: Any) -> None:
        self.pytest_runtest_logreport(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self.outcome = Outcome(failure=report.longreprtext.strip().splitlines()[-1])

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {item.nodeid: item for item in session.items}
        self.connection.send((fastequiv.__file__, list(items), self.outcome))
        with suppress(EOFError):
            while True:
                item, self.outcome = items[self.connection.recv()], Outcome()
                item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
                self.connection.send(self.outcome)
        return True

    def serve(self, run: Callable[[], Any]) -> None:
        self.connection.send(READY)
        while calls := self.connection.recv():
            # Alignment alone can move a kernel by 10%. Shuffling the heap for each sample turns a
            # process's fixed luck into noise, which the interval then covers.
            ballast = [bytearray(random.randrange(600, 40_000)) for _ in range(32)]
            del ballast[:: random.randint(2, 4)]
            self.connection.send(min(timed(run)[0] for _ in range(calls)))


if __name__ == "__main__":
    descriptor, *arguments = sys.argv[1:]
    sys.exit(pytest.main(arguments, [Worker(Connection(int(descriptor)))]))
