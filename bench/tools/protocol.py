"""The messages between `compare` and its workers; worker.py gives their order."""

from typing import NamedTuple

READY = "ready"


class Outcome(NamedTuple):
    failure: str | None = None
