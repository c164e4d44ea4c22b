import pickle
from pathlib import Path

import numba
import numpy as np
import pytest

import fastequiv as fe
from fastequiv import kernels

from torch_cases import CASES, arrays

STORED = Path(__file__).with_name("stored")

OPTIMIZERS = [getattr(fe, name)(**arguments) for name, arguments in CASES]


@numba.njit
def drive(state, curvature, steps):
    for _ in range(steps):
        kernels.update(state, curvature * state.x)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
def test_every_way_to_take_the_steps_gives_the_same_bits(optimizer, instruction_set):
    curvature, x0, _ = arrays(67)
    whole, resumed, updated, compiled = (kernels.init(optimizer, x0) for _ in range(4))
    losses = kernels.advance(whole, curvature, 300)
    pieces = [kernels.advance(resumed, curvature, steps) for steps in (1, 0, 42, 257)]
    for _ in range(300):
        kernels.update(updated, curvature * updated.x)
    drive(compiled, curvature, 300)
    np.testing.assert_array_equal(np.concatenate(pieces), losses)
    for other in (resumed, updated, compiled):
        for expected, found in zip(whole, other, strict=True):
            np.testing.assert_array_equal(found, expected)
    assert losses[-1] == pytest.approx(0.5 * curvature @ whole.x**2)


@pytest.mark.parametrize("size", [1, 3, 8])
def test_a_batch_equals_single_calls(size, instruction_set, threads):
    rng = np.random.default_rng(size)
    optimizers = [one.replace(lr=10 ** rng.uniform(-3, 0)) for one in OPTIMIZERS * 8]
    curvature, x0 = 10 ** rng.uniform(-2, 1, (2, len(optimizers), size))
    found = np.transpose(kernels.run_batch(kernels.pack(optimizers), curvature, x0, 0.01, 2001))
    for row, optimizer, *problem in zip(found.tolist(), optimizers, curvature, x0, strict=True):
        one = fe.steps_to(fe.Quadratic(*problem), optimizer, 0.01, max_steps=2001)
        status = kernels.STATUSES.index(one.status)
        sensitive = one.first_sensitive + 2 * one.sustained_sensitive
        assert row == [one.first or -1, one.sustained or -1, status, sensitive]


def test_advance_and_batches_from_compiled_code():
    @numba.njit
    def both(state, settings):
        unit = np.ones((1, 1))
        return kernels.advance(state, unit[0], 1)[0], kernels.run_batch(
            settings, unit, unit, 0.1, 9
        )

    loss, (first, *_) = both(kernels.init(fe.SGD(0.5), 1), kernels.pack([fe.SGD(0.5), fe.SGD(0.2)]))
    assert (loss, first.tolist()) == (0.125, [2, 6])


def frozen(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("update", [kernels.update, numba.njit(lambda s, g: kernels.update(s, g))])
@pytest.mark.parametrize(
    ("changes", "gradient"),
    [
        ({}, np.ones(5)),
        ({}, np.ones(4, "f4")),
        ({}, np.ones(8)[::2]),
        ({}, np.ones((2, 2))),
        ({"slots": np.zeros((1, 4))}, np.ones(4)),
        ({"x": frozen(np.ones(4))}, np.ones(4)),
        ({"clock": np.zeros(1)}, np.ones(4)),
        ({"settings": np.zeros(2)}, np.ones(4)),
        ({"settings": kernels.pack(fe.Adam())[0] * np.nan}, np.ones(4)),
    ],
)
def test_wrong_arrays_are_refused_and_nothing_is_written(update, changes, gradient):
    state = kernels.init(fe.Adam(), np.ones(4))._replace(**changes)
    with pytest.raises((ValueError, numba.TypingError), match="must"):
        update(state, gradient)
    assert state.x.tolist() == [1] * 4


def test_a_batch_refuses_what_does_not_fit():
    settings, ones = kernels.pack([fe.Adam()] * 3), np.ones((3, 2))
    unknown_rule = settings.copy()
    unknown_rule[1, 0] = 99
    for arguments in [
        (settings, ones[:2], ones),
        (settings, np.ones((3, 4)), ones),
        (settings, -ones, ones),
        (settings * np.nan, ones, ones),
        (unknown_rule, ones, ones),
    ]:
        with pytest.raises(fe.InputError):
            kernels.run_batch(*arguments, 0.1, 10)


def test_a_state_stored_in_format_1_carries_on_bit_for_bit(instruction_set):
    """The file holds states after 40 steps, each with what version 0.1.0 made of it in 300 more."""
    fe.set_instruction_set("baseline")
    stored = pickle.loads((STORED / "state_format_1.pickle").read_bytes())
    assert len(stored) == 4
    for state, x, slots in stored:
        kernels.advance(state, np.array([0.01, 0.3, 1.0]), 100)
        drive(state, np.array([0.01, 0.3, 1.0]), 200)
        assert state.clock[0] == 340
        assert (state.x.tolist(), state.slots.tolist()) == (x.tolist(), slots.tolist())


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickled_state_carries_on(protocol):
    state, curvature = kernels.init(fe.NAdam(), [1.0, 2.0]), np.array([0.1, 1.0])
    kernels.advance(state, curvature, 7)
    loaded = pickle.loads(pickle.dumps(state, protocol))
    np.testing.assert_array_equal(*(kernels.advance(one, curvature, 9) for one in (state, loaded)))


def test_a_state_in_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("fastequiv.engine.state.FORMAT", 3)
        stored = pickle.dumps(kernels.init(fe.Adam(), [1.0]))
    with pytest.raises(fe.InputError, match=r"format 3.*upgrade"):
        pickle.loads(stored)


@pytest.mark.parametrize("size", [2, 100], ids=["lanes", "wide"])
def test_a_variant_that_was_not_compiled_is_an_error(size):
    class Unlisted(fe.Adam):
        rule, nesterov = "sgd", True

    with pytest.raises(fe.InputError, match="no kernel was compiled"):
        fe.steps_to(fe.Quadratic(np.ones(size)), Unlisted(), 0.1, method="step")
