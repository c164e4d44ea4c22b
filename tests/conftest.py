import os
import sys

import pytest
from hypothesis import HealthCheck, settings

import fastequiv as fe
from fastequiv.engine.native import INSTRUCTION_SETS

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def close_figures():
    """Matplotlib warns once twenty are open."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request):
    fe.set_instruction_set(request.param)
    yield request.param
    fe.set_instruction_set(INSTRUCTION_SETS[0])


@pytest.fixture(params=[1, 2])
def threads(request):
    fe.set_threads(request.param)
    yield request.param
    fe.set_threads(None)


@pytest.fixture
def one_seeded_thread():
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process; gives its status, output and errors."""
    from fastequiv.cli import main

    def run(*words):
        with pytest.raises(SystemExit) as stopped:
            main([str(word) for word in words])
        return (stopped.value.code or 0, *capsys.readouterr())

    return run
