"""The progress bar: where it shows, what it counts, and how it is turned off."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import fastequiv as fe
from fastequiv import progress
from fastequiv.problems import eigen

EAGER = """
import sys
import fastequiv as fe
fe.progress._QUIET_SECONDS = fe.progress._FRAME_SECONDS = 0
"""
LONG_RUN = "fe.steps_to(fe.Quadratic(1), fe.Adam(), 0.1, max_steps=10**7)\n"
LOADED = "print('rich' in sys.modules)"


def on_a_terminal(script, **environment):
    """What the script draws on its standard error, and what it prints."""
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "FASTEQUIV_PROGRESS": ""} | environment
    command = [sys.executable, "-c", EAGER + script + LOADED]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        drawn = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(screen, 4096):
                drawn += more
        os.close(screen)
        return drawn.decode(), run.stdout.read().decode()


def test_a_terminal_gets_a_bar_and_its_cursor_back():
    drawn, printed = on_a_terminal(LONG_RUN)
    assert "of 10,000,000 steps" in drawn
    assert drawn.count("\x1b[?25l") == drawn.count("\x1b[?25h") == 1
    assert printed == "True\n"


def test_nothing_is_drawn_or_loaded_when_turned_off_or_piped():
    assert on_a_terminal("fe.set_progress(False)\n" + LONG_RUN) == ("", "False\n")
    assert on_a_terminal(LONG_RUN, FASTEQUIV_PROGRESS="0") == ("", "False\n")
    piped = subprocess.run([sys.executable, "-c", EAGER + LONG_RUN + LOADED], capture_output=True)
    assert (piped.stderr, piped.stdout) == (b"", b"False\n")
    with pytest.raises(fe.InputError, match="True or False"):
        fe.set_progress("no")


@pytest.fixture
def displays(monkeypatch):
    """The captions that each bar shows."""
    opened = []

    def open_display(closing, began):
        opened.append([])
        return lambda done, total, caption: opened[-1].append(caption)

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_FRAME_SECONDS", 0)
    monkeypatch.setattr(progress, "_is_wanted", lambda: True)
    monkeypatch.setattr(progress, "_open_display", open_display)
    return opened


def test_a_sweep_counts_cells_and_moves_during_one_long_cell(displays):
    def family(start):
        fe.steps_to(fe.Quadratic(start), fe.Adam(), 0.1, max_steps=10**6)
        return fe.Quadratic(1, start)

    fe.sweep(family, fe.Adam(), 0.1, over={"start": [1]}, max_steps=10**7)
    [captions] = displays
    assert captions[-1].startswith("0 of 1 cells; ")
    assert len({caption for caption in captions if "of 10,000,000 steps" in caption}) > 2


WIDE, SLOW = fe.Quadratic.power_law(100), fe.SGD(0.1, schedule=lambda update: 1.0)


@pytest.mark.parametrize(
    "call",
    [
        lambda: fe.loss_curve(WIDE, SLOW, 10**5),
        lambda: fe.compare(WIDE, fe.SGD(0.1), SLOW, 0.1, max_steps=10**5),
        lambda: fe.kernels.advance(fe.kernels.init(fe.Adam(), WIDE.x0), WIDE.curvature.copy(), 99),
        lambda: fe.find_flips(WIDE, fe.SGD(0.1), 0.1, along="momentum", between=(0, 0.9)),
        lambda: fe.tune(WIDE, fe.SGD(), 0.1),
        lambda: fe.tune_batch_sizes(fe.Quadratic(1, noise=1), fe.SGD(), [16, 64], 0.1),
        lambda: fe.fit_loss_curve(1 / np.arange(1, 200), fe.SGD(0.1)),
        lambda: fe.Quadratic.from_hessian([[2, 1], [1, 2]], x0=[1, 0]),
        lambda: fe.Quadratic.from_least_squares([[2, 1], [1, 2]], [1, 0]),
    ],
)
def test_each_call_draws_one_bar(displays, monkeypatch, call):
    monkeypatch.setattr(eigen, "_SLOW_WORK", 0)
    call()
    call()
    assert [bool(captions) for captions in displays] == [True, True]
