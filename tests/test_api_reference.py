"""The API reference is current, and `help()` explains every public call."""

import inspect
import pickle
import pydoc
import runpy
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

import fastequiv as fe

SCRIPT = Path(__file__).parents[1] / "docs" / "make_api.py"
api = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def help_on(value):
    return pydoc.render_doc(value, renderer=pydoc.plaintext)


def test_every_public_argument_field_and_result_is_explained():
    assert api.all_gaps() == []


def test_the_page_is_current_and_needs_neither_torch_nor_dask():
    program = (
        "import runpy, sys\n"
        "sys.modules.update(torch=None, dask=None, distributed=None)\n"
        "sys.stdout.buffer.write(runpy.run_path(sys.argv[1])['page']().encode())"
    )
    done = subprocess.run([sys.executable, "-c", program, SCRIPT], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    is_current = done.stdout.decode() == api.PAGE.read_text(encoding="utf-8")
    assert is_current, "docs/api.md is stale: run `python docs/make_api.py`"


def test_results_are_found_from_the_calls_that_return_them():
    results = api.public_objects()["Results"]
    assert {"Tuned", "BatchSizeStudy", "Stage", "LayerSummary", "Fading"} <= results.keys()


def test_what_a_docstring_leaves_out_is_reported():
    @dataclass
    class Result:
        """A result.

        Attributes:
            steps: The count.
            empty:
        """

        steps: int
        empty: int
        floor: float

        @property
        def ratio(self): ...

        def scaled(self, factor, *, shift=0) -> int:
            """Scales it.

            Args:
                factor: By how much.
                offset: An argument that is gone.
            """

    assert sorted(api.gaps("Result", Result)) == [
        "Result does not explain empty, floor",
        "Result.ratio has no description",
        "Result.scaled does not explain its result",
        "Result.scaled does not explain shift",
        "Result.scaled has no argument offset",
    ]


@pytest.mark.parametrize("name", ["steps_to", "Adam", "Quadratic", "Lion", "SignDescent"])
def test_help_shows_the_call_and_explains_each_argument(name):
    value = getattr(fe, name)
    text, signature = help_on(value), inspect.signature(value)
    assert f"{name}(" in text
    assert len(signature.parameters) > 3
    for argument in signature.parameters:
        assert f"    {argument}: " in text
    assert "Rule" not in text


@fe.rule
def Clipped(x, g, m, *, limit, t, lr=0.1):
    """Momentum, with a limit on the step.

    Returns:
        The change to x, and the new momentum.
    """
    return -lr * min(max(m + g, -limit), limit), (m + g) / (1 + t)


def test_help_describes_a_users_rule():
    text = help_on(Clipped)
    assert "Clipped(lr=0.1, *, limit, schedule=None, ema=0.0, clip_norm=None)" in text
    assert "Momentum, with a limit on the step." in text
    assert "The change to x" not in text
    assert "Rule" not in text


def test_help_on_a_rule_without_a_docstring():
    @fe.rule
    def Plain(x, g, *, lr):
        return -lr * g

    text = help_on(Plain)
    assert "Plain(lr, *, schedule=None, ema=0.0, clip_norm=None)" in text
    assert "An `Optimizer` with these hyperparameters" in text


@pytest.mark.parametrize("optimizer", [fe.Lion(lr=0.01), Clipped(limit=1)], ids=repr)
def test_a_rule_pickles_by_name(optimizer):
    copy = pickle.loads(pickle.dumps(optimizer))
    assert copy == optimizer
    assert copy.definition is optimizer.definition


def test_a_local_rule_reaches_another_process_with_its_help():
    cloudpickle = pytest.importorskip("cloudpickle")  # with which Dask sends it

    @fe.rule
    def Halved(x, g, *, lr=0.5):
        """Half a gradient step."""
        return -lr * g / 2

    program = "import pickle, sys; help(pickle.load(sys.stdin.buffer).definition)"
    sent = cloudpickle.dumps(Halved())
    done = subprocess.run([sys.executable, "-c", program], input=sent, capture_output=True)
    assert b"Halved(lr=0.5, *, schedule=None, ema=0.0, clip_norm=None)" in done.stdout, (
        done.stderr.decode()
    )
    assert b"Half a gradient step." in done.stdout
