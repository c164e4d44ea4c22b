"""The command line

A whole process, from start to exit, beside one that only imports NumPy and Click.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial

import pytest

from bench.tools.measuring import Peer
from bench.workloads import case

# Each command's arguments, a field of its JSON, and that field's value.
COMMANDS = {
    "steps": ("--curvature 0.5 --lr 0.1 --momentum 0.9 --q 0.01", "sustained", 44),
    "compare": (
        "--curvature 0.001,0.5 --share 0.02,0.98 --lr 0.1 --momentum 0.9 --q 0.01",
        "t0",
        3466,
    ),
}


# An installed package has its bytecode, whatever this shell says about writing any.
BYTECODE = tempfile.TemporaryDirectory()


def python(*arguments, **variables):
    command = sys.executable, *arguments
    variables |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": BYTECODE.name}
    return subprocess.run(command, capture_output=True, check=True, env=os.environ | variables)


@pytest.mark.quick
@pytest.mark.parametrize("command", COMMANDS)
def test_small_question(measure, command):
    arguments, field, value = COMMANDS[command]
    imports = Peer(
        "Imports alone", lambda: lambda: python("-c", "import numpy, click").returncode, expected=0
    )
    measure(
        f"`fastequiv {command}`, a small question",
        partial(python, "-m", "fastequiv", command, *arguments.split(), "--json"),
        answer=lambda process: json.loads(process.stdout)[field],
        expected=value,
        peers=[imports],
    )


@pytest.mark.parametrize("cached", [case(True, quick=True), False], ids=["cached", "first"])
def test_rule(measure, cached, tmp_path):
    arguments = "steps --curvature 1 --optimizer signdescent --lr 0.001 --q 0.26 --json"

    def run():
        cache = str(tmp_path) if cached else tempfile.mkdtemp(dir=tmp_path)
        return python("-m", "fastequiv", *arguments.split(), NUMBA_CACHE_DIR=cache)

    measure(
        f"`fastequiv steps` with a rule, {'from the cache' if cached else 'compiling it'}",
        run,
        answer=lambda process: json.loads(process.stdout)["first"],
        expected=491,  # the least t with (1 − t/1000)² ≤ 0.26
        within=None if cached else 10,
    )
