import platform
from importlib import metadata
from typing import Any

import click

from fastequiv.cli import options, output
from fastequiv.engine import INSTRUCTION_SETS, get_instruction_set
from fastequiv.threads import get_threads
from fastequiv.version import __version__

_LIBRARIES = ("numpy", "numba", "llvmlite", "cffi", "scipy", "pandas", "matplotlib")


def versions_of(names: tuple[str, ...]) -> dict[str, str]:
    """Those of the packages that are installed, without importing them."""
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in names}
    return {name: package.version for name, package in found.items() if package}


def describe() -> dict[str, Any]:
    versions = {"fastequiv": __version__, "python": platform.python_version()}
    return {
        "versions": versions | versions_of(_LIBRARIES),
        "system": f"{platform.system()} {platform.machine()}",
        "instruction_set": get_instruction_set(),
        "instruction_sets": INSTRUCTION_SETS,
        "threads": get_threads(),
    }


@click.command()
@options.as_json
def info(as_json: bool) -> None:
    """Print the versions, the instruction set and the thread count.

    FASTEQUIV_THREADS sets the number of threads.
    """
    found = describe()
    if as_json:
        return output.print_json(found)
    available = ", ".join(found["instruction_sets"])
    lines = found["versions"] | {
        "system": found["system"],
        "instruction set": f"{found['instruction_set']} (of {available})",
        "threads": found["threads"],
    }
    for name, value in lines.items():
        click.echo(f"{name:17}{value}")
