"""Threads, forks, signals and the floating-point mode."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastequiv as fe
from fastequiv import threads as pool

WIDE = fe.Quadratic.power_law(20_000)


def answers(_=None):
    return (
        fe.loss_curve(WIDE, fe.Adam(0.05), 400).tobytes(),
        fe.steps_to(WIDE, fe.SGD(0.5, 0.9), [0.1, 0.01]),
        fe.steps_to(fe.Quadratic(0.05, 0.06), fe.Adam(0.1), 0.01, max_steps=12_000),
    )


def test_the_thread_count_changes_no_bit():
    expected = answers()
    try:
        for count in (1, 3, 7):
            fe.set_threads(count)
            assert answers() == expected
    finally:
        fe.set_threads(None)


def test_concurrent_callers():
    with ThreadPoolExecutor(6) as callers:
        assert list(callers.map(answers, range(12))) == [answers()] * 12


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork():
    expected = answers()
    with multiprocessing.get_context("fork").Pool(1) as children:
        assert children.apply_async(answers).get(timeout=120) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_the_default_thread_count_follows_the_affinity_mask(monkeypatch):
    monkeypatch.delenv("FASTEQUIV_THREADS", raising=False)
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {min(allowed)})
        assert fe.get_threads() == 1
    finally:
        os.sched_setaffinity(0, allowed)
    monkeypatch.setenv("FASTEQUIV_THREADS", "5")
    assert fe.get_threads() == 5


def has_subnormals(tiny=sys.float_info.min):
    return tiny / 4 > 0


def test_subnormals_are_flushed_inside_and_only_inside(instruction_set):
    assert fe.loss_curve(fe.Quadratic(1), fe.SGD(0.5), 520)[[500, 520]].tolist() == [2.0**-1000, 0]
    answers()
    seen = []
    with pool.reporting(lambda step, horizon: seen.append(has_subnormals())):
        fe.steps_to(fe.Quadratic(1), fe.Adam(), 0.1, max_steps=3 * 10**6)
    assert set(seen) == {True}
    assert has_subnormals()


def test_memory_does_not_grow_with_the_steps_and_stays_under_100_bytes_a_coordinate():
    def peak(size, steps):
        tracemalloc.start()
        fe.steps_to(fe.Quadratic.power_law(size), fe.Adam(amsgrad=True), 0.1, max_steps=steps)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(10**6, 3) < 100 * 10**6
    assert peak(100, 10**6) < 1.5 * peak(100, 10**5)


ENDLESS = {
    "wide": "fe.steps_to(fe.Quadratic.power_law(10**5), fe.Adam(), 0.1, max_steps=10**9)",
    "lanes": "fe.steps_to(fe.Quadratic(1), fe.Adam(), 0.1, max_steps=10**11)",
    "dense": "fe.steps_to(fe.Quadratic([1, 2]).rotated(), fe.Adam(), 0.1, max_steps=10**11)",
    "team": "fe.loss_curve(fe.Quadratic.power_law(10**5), fe.Adam(clip_norm=1), [10**9])",
    "search": "fe.steps_to(fe.Quadratic.power_law(400), fe.SGD(1, 1 - 1e-10), [1e-9] * 40)",
}


@pytest.mark.parametrize("kernel", ENDLESS)
def test_ctrl_c_stops_a_run_and_leaves_the_library_usable(kernel):
    script = f"""
import fastequiv as fe
from fastequiv.threads import reporting
try:
    with reporting(lambda *_: print("running", flush=True)):
        {ENDLESS[kernel]}
except KeyboardInterrupt:
    print("then", fe.steps_to(fe.Quadratic(1), fe.SGD(0.5), 0.25).first, 5e-324 > 0)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as run:
        try:
            run.stdout.readline()
            run.send_signal(signal.SIGINT)
            assert run.communicate(timeout=60)[0].endswith("then 1 True\n")
        finally:
            run.kill()


def test_small_questions_load_nothing_slow():
    script = """
import sys
from fastequiv.cli import fastequiv
for words in ("steps --optimizer adam", "compare --momentum 0.9", "compare --optimizer rmsprop"):
    fastequiv.main([*words.split(), "--curvature", "0.01,1", "--q", "0.1"], standalone_mode=False)
print([name for name in ("numba", "scipy", "pandas", "matplotlib", "rich") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("[]\n")


def test_counting_steps_loads_no_predictor():
    script = """
import sys
import fastequiv as fe
from fastequiv.cli import fastequiv
fastequiv.main("steps --curvature 0.01,1 --q 0.1".split(), standalone_mode=False)
print("fastequiv.predictors" in sys.modules, "startup" in fe.predictors.PREDICTORS)
"""
    assert subprocess.check_output([sys.executable, "-c", script]).endswith(b"False True\n")


def test_a_failing_task_stops_its_siblings_and_is_raised():
    def work(task):
        while task != 1:
            pool.checkpoint(0, None)
        raise ZeroDivisionError

    fe.set_threads(2)
    try:
        with pytest.raises(ZeroDivisionError):
            pool.parallel_map(work, np.arange(50).tolist())
    finally:
        fe.set_threads(None)
