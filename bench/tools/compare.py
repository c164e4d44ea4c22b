"""Times two versions against each other, in two processes that take turns."""

import math
import multiprocessing
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from bench.tools.builds import ROOT, Version, built
from bench.tools.protocol import READY, Outcome
from bench.tools.ratios import LEAST_PAIRS, Ratio
from bench.tools.table import duration, short_name
from fastequiv.display import Table

_SECONDS_A_SAMPLE = 0.004
_PATIENCE = 3  # times the usual time, for a benchmark that stays unclear
_RETRIALS = 2
# With one arena, the worker's shuffling of the heap reaches every thread.
_WORKER_VARIABLES = {"MALLOC_ARENA_MAX": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

Pairs = list[tuple[float, float]]


@dataclass
class Finding:
    pairs: Pairs = field(default_factory=list)
    old_failure: str | None = None
    new_failure: str | None = None

    def verdict(self, threshold: float) -> str:
        if self.new_failure:
            return "FAILED"
        return Ratio.of(self.pairs).verdict(threshold) if self.pairs else "not compared"


class Side:
    """One version's worker. Both sides run the same copy of the working tree's benchmarks."""

    def __init__(self, version: Version, build: Path, folder: Path, selection: Sequence[str]):
        self.version, self.build = version, build
        self.connection, theirs = multiprocessing.Pipe()
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed by `close`)
        options = "-p pytest_benchmark.plugin -p no:cacheprovider --benchmark-disable --tb=short"
        command = version.python, "-m", "bench.tools.worker", str(theirs.fileno())
        self.process = subprocess.Popen(
            [*command, *options.split(), "--assert=plain", "--rootdir=.", *selection],
            cwd=folder,
            env=version.environment | _WORKER_VARIABLES | {"PYTHONPATH": str(build)},
            pass_fds=[theirs.fileno()],
            stdout=self.log,
            stderr=self.log,
        )
        theirs.close()

    def receive(self) -> Any:
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            self.log.seek(0)
            message = f"the benchmarks of {self.version} ended with status {status}"
            raise click.ClickException(f"{message}\n{self.log.read()}") from None

    def collected(self) -> tuple[list[str], Outcome]:
        package, names, outcome = self.receive()
        if not Path(package).is_relative_to(self.build):
            raise click.ClickException(f"{package} was imported in place of {self.version}")
        return names, outcome

    def ask(self, request: str | int) -> Any:
        self.connection.send(request)
        return self.receive()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()
        self.log.close()


@contextmanager
def _sides(
    builds: Sequence[tuple[Version, Path]], selection: Sequence[str]
) -> Iterator[list[Side]]:
    with ExitStack() as stack:
        # In the checkout, Python would find the checkout's own package first.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(ROOT / "bench", folder / "bench")
        sides = []
        for version, build in builds:
            sides.append(Side(version, build, folder, selection))
            stack.callback(sides[-1].close)
        yield sides


def interleave(
    old: Callable[[int], float], new: Callable[[int], float], seconds: float, threshold: float
) -> Pairs:
    """Each side times a number of calls. The order alternates, so neither gains from a trend."""
    calls = math.ceil(_SECONDS_A_SAMPLE / min(old(1), new(1)))
    pairs: Pairs = []
    for _ in range(_PATIENCE):
        deadline = time.monotonic() + seconds
        while len(pairs) < LEAST_PAIRS or time.monotonic() < deadline:
            pairs.append((old(calls), new(calls)))
            pairs.append((new(calls), old(calls))[::-1])
        if Ratio.of(pairs).verdict(threshold) != "unclear":
            break
    return pairs


class _Broken(Exception):
    """A benchmark failed while it was being timed."""


def _run(sides: Sequence[Side], name: str, seconds: float, threshold: float) -> Finding:
    for side in sides:
        side.connection.send(name)
    states, pairs = {side: side.receive() for side in sides}, []

    def clock(side: Side) -> Callable[[int], float]:
        def time_calls(calls: int) -> float:
            if isinstance(reply := side.ask(calls), Outcome):
                states[side] = reply
                raise _Broken
            return reply

        return time_calls

    if all(state == READY for state in states.values()):
        with suppress(_Broken):
            pairs = interleave(*map(clock, sides), seconds, threshold)
    old, new = (side.ask(0) if state == READY else state for side, state in states.items())
    return Finding([] if old.failure else pairs, old.failure, new.failure)


def compare(
    old: Version, new: Version, selection: Sequence[str], seconds: float, threshold: float
) -> dict[str, Finding]:
    builds = [(version, built(version)) for version in (old, new)]
    findings = {}
    with _sides(builds, selection) as sides:
        (known, _), (names, collection) = (side.collected() for side in sides)
        if collection.failure or not names:
            raise click.ClickException(collection.failure or "no benchmark matches")
        with click.progressbar(names, label="Timing", file=sys.stderr) as progress:
            for name in progress:
                findings[name] = Finding(old_failure="its file does not load")
                if name in known:
                    findings[name] = _run(sides, name, seconds, threshold)

    # Where its memory happens to lie can slow a process for life, so suspects get fresh ones.
    suspects = [
        name
        for name, found in findings.items()
        if found.verdict(threshold / 2) == "SLOWER" or found.verdict(threshold) == "unclear"
    ]
    for _ in range(_RETRIALS if suspects else 0):
        with _sides(builds, suspects) as sides:
            for side in sides:
                side.collected()
            for name in suspects:
                again = _run(sides, name, seconds, threshold)
                findings[name].pairs += again.pairs
                findings[name].new_failure = findings[name].new_failure or again.new_failure
    return findings


def findings_table(title: str, findings: dict[str, Finding], threshold: float) -> Table:
    rows, notes = [], []
    for name, found in findings.items():
        cells = ["-"] * 4
        if found.pairs:
            ratio = Ratio.of(found.pairs)
            cells = [duration(statistics.median(side)) for side in zip(*found.pairs, strict=True)]
            cells += [f"{ratio.median:.2f}", f"{ratio.low:.2f} to {ratio.high:.2f}"]
        rows.append([short_name(name), *cells, found.verdict(threshold)])
        for which, failure in (("old", found.old_failure), ("new", found.new_failure)):
            notes += [f"{short_name(name)}, {which}: {failure}"] if failure else []
    return Table(title, ("", "old", "new", "new/old", "99% interval", "verdict"), rows, notes)
