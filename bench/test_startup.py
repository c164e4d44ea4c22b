"""The command line

A whole process, from start to exit, beside one that only imports NumPy and Click.
"""

import json
import subprocess
import sys
from functools import partial

import pytest

from bench.tools.measuring import Peer

pytestmark = pytest.mark.quick

# Each command's arguments, a field of its JSON, and that field's value.
COMMANDS = {
    "steps": ("--curvature 0.5 --lr 0.1 --momentum 0.9 --q 0.01", "sustained", 44),
    "compare": (
        "--curvature 0.001,0.5 --share 0.02,0.98 --lr 0.1 --momentum 0.9 --q 0.01",
        "t0",
        3466,
    ),
}


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, check=True)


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


def test_cached_rule(measure):
    arguments = "steps --curvature 1 --optimizer signdescent --lr 0.001 --q 0.26 --json"
    measure(
        "`fastequiv steps` with a rule from Numba's cache",
        partial(python, "-m", "fastequiv", *arguments.split()),
        answer=lambda process: json.loads(process.stdout)["first"],
        expected=491,  # the least t with (1 − t/1000)² ≤ 0.26
    )
