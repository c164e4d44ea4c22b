"""What a measurement was made on."""

import os
from collections.abc import Mapping
from typing import Any

FORMAT = 1  # of what the benchmarks add to pytest-benchmark's files

PEERS = ("jax", "optax", "torch")

_SHOWN = ("fastequiv", "python", "numpy", "numba", *PEERS)


def describe_machine(processor: Mapping[str, Any]) -> dict[str, Any]:
    """`processor` is pytest-benchmark's account of it."""
    # Imported here, since `compare` also runs the benchmarks on versions without this module.
    from fastequiv.cli.info import describe, versions_of

    found = describe()
    found["versions"] |= versions_of(PEERS)
    name = processor.get("brand_raw", processor.get("arch", "unknown"))
    if "family" in processor:  # a virtual machine may give one name to several generations
        name += f" (family {processor['family']}, model {processor.get('model', 0)})"
    return {"format": FORMAT, "processor": name, "cores": os.cpu_count(), **found}


def hardware(machine: Mapping[str, Any]) -> str:
    return "{processor}, {system}, {instruction_set}, {threads} of {cores} cores".format_map(
        machine
    )


def software(machine: Mapping[str, Any]) -> str:
    versions = machine["versions"]
    return ", ".join(f"{name} {versions[name]}" for name in _SHOWN if name in versions)
