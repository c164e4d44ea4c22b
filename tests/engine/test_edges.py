"""Small inputs that optimizer tools are known to get wrong."""

import pickle

import numpy as np
import pytest

import fastequiv as fe
from fastequiv import SGD, Quadratic

UNIT = Quadratic(1.0)
shares = Quadratic.from_shares


@pytest.mark.parametrize("method", ["auto", "step", "skip"])
@pytest.mark.parametrize(
    ("problem", "optimizer", "q", "expected"),
    [
        (Quadratic(0.5), SGD(0.1, 0.9), 0.01, (7, 44, "reached")),
        (shares([0.001, 0.5], [0.02, 0.98]), SGD(0.1, 0.99), 0.01, (119, 449, "reached")),
        (UNIT, SGD(0.5), 0.25, (1, 1, "reached")),
        (UNIT, SGD(0.1), 0.81, (1, 1, "reached")),
        (UNIT, SGD(0.5), 2.0**-900, (450, 450, "reached")),
        (UNIT, SGD(1), 1e-300, (1, 1, "reached")),
        (UNIT, SGD(0.1), 1 - 2.0**-53, (1, 1, "reached")),
        (Quadratic(1e-6), SGD(0.01), 0.5, (34_657_359, 34_657_359, "reached")),
        (UNIT, SGD(2), 0.5, (None, None, "never")),
        (Quadratic(20), SGD(0.1), 0.5, (None, None, "never")),
        (UNIT, SGD(2.1), 0.5, (None, None, "diverged")),
        (Quadratic(1e50, 1e-20), SGD(1e50, 0.9), 0.5, (None, None, "diverged")),
        (shares([1, 30], [1, 1e-30]), SGD(0.1), 0.5, (4, None, "diverged")),
        (Quadratic([1, 30], [1, 0]), SGD(0.1), 0.5, (4, 4, "reached")),
        (Quadratic([1, 0]), SGD(0.1), 0.5, (4, 4, "reached")),
        (Quadratic(1, 2, 1), SGD(0.1, weight_decay=0.5), 0.01, (7, None, "never")),
        (UNIT, SGD(0.01, 0.5, dampening=1), 0.5, (None, None, "never")),
    ],
)
def test_endpoints(problem, optimizer, q, expected, method):
    result = fe.steps_to(problem, optimizer, q, method=method)
    assert (result.first, result.sustained, result.status) == expected
    assert not result.sensitive


@pytest.mark.parametrize(
    ("problem", "optimizer", "expected"),
    [
        (shares([1e-9, 0.5], 1), SGD(0.1, 0.9), 1_956_011_494),
        (Quadratic.power_law(10**6), SGD(0.1), 6_304_772),
        (Quadratic.power_law(10**6), SGD(0.1, 0.9), 630_476),
    ],
)
def test_long_runs(problem, optimizer, expected, instruction_set):
    result = fe.steps_to(problem, optimizer, 0.01)
    assert result.first == result.sustained == expected


@pytest.mark.parametrize("method", ["step", "skip"])
def test_a_horizon_limits_what_is_judged(method):
    def judged(problem, optimizer, q, **options):
        result = fe.steps_to(problem, optimizer, q, method=method, **options)
        return result.first, result.sustained, result.status

    late_divergence = shares([1, 30], [1, 1e-30]), SGD(0.1), 0.5
    assert judged(*late_divergence, max_steps=20) == (4, 4, "reached")
    assert judged(*late_divergence, max_steps=100) == (4, None, "diverged")
    assert judged(*late_divergence, max_steps=3) == (None, None, "diverged")
    overshoot = Quadratic(0.5), SGD(0.1, 0.9), 0.01
    assert judged(*overshoot, max_steps=0) == (None, None, "not_reached")
    assert judged(*overshoot, max_steps=7) == (7, 7, "reached")
    assert judged(*overshoot, max_steps=12) == (7, None, "not_reached")
    assert judged(*overshoot, sustained=False) == (7, None, "not_judged")
    dip = Quadratic(1, 2, 1), SGD(0.1, weight_decay=0.5), 0.01
    assert judged(*dip, max_steps=4) == (None, None, "not_reached")
    assert judged(UNIT, SGD(2), 0.5, max_steps=4) == (None, None, "never")


def test_the_floor_is_reported():
    result = fe.steps_to(Quadratic(1, 2, 1), SGD(0.1, weight_decay=0.5), 0.01)
    assert result.floor == pytest.approx(1 / 9, rel=1e-14)


def test_a_run_beyond_any_horizon_is_not_called_never():
    result = fe.steps_to(Quadratic(1e-25), SGD(0.1), 0.5)
    assert (result.first, result.status, result.horizon) == (None, "not_reached", 2**62)


@pytest.mark.parametrize(
    ("optimizer", "positions"),
    [
        (SGD(0.1, 0.9, dampening=0.9), [0.9, 0.801]),
        (SGD(0.1, 0.9, nesterov=True), [0.81, 0.5751]),
        (SGD(0.1, 0.9, schedule=[1, 0.1]), [0.9, 0.882]),
        (fe.RMSprop(0.1, alpha=0.99, eps=0.01), [1 / 11]),
        (fe.AdamW(0.1, weight_decay=0.5, eps=0), [0.85]),
        (fe.Adam(0.1, betas=(0, 0), eps=0), [0.9, 0.8, 0.7]),
    ],
)
def test_first_steps(optimizer, positions, instruction_set):
    curve = fe.loss_curve(UNIT, optimizer, len(positions))
    np.testing.assert_allclose(np.sqrt(curve[1:]), positions, rtol=1e-13)


@pytest.mark.parametrize("kind", [fe.Adam, fe.AdamW, fe.RMSprop, fe.Adagrad])
def test_a_zero_gradient_stays_put_without_eps(kind, instruction_set):
    both, one = (fe.loss_curve(Quadratic(1, x0), kind(0.1, eps=0), 50) for x0 in ([1, 0], 1))
    np.testing.assert_array_equal(both, one)


@pytest.mark.parametrize("size", [1, 40])
def test_chaos_is_marked(size, instruction_set):
    for x0 in 0.06 + np.spacing(0.06) * np.arange(12):
        result = fe.steps_to(Quadratic([0.05] * size, x0), fe.Adam(0.1), 0.01, max_steps=12_000)
        assert (result.first, result.first_sensitive) == (8, False)
        assert result.sustained_sensitive
    assert not fe.steps_to(Quadratic([0.05] * size), fe.Adam(), 0.01, max_steps=3000).sensitive


@pytest.mark.parametrize("size", [1, 40])
def test_an_adaptive_run_can_diverge_or_run_out(size):
    problem = Quadratic([1.0] * size)
    assert fe.steps_to(problem, fe.AdamW(1, weight_decay=5), 0.01).status == "diverged"
    assert np.isinf(fe.loss_curve(problem, fe.AdamW(1, weight_decay=5), 2000)[-1])
    slow = fe.steps_to(problem, fe.Adagrad(1e-9), 0.01)
    assert (slow.status, slow.horizon) == ("not_reached", 10**7)


def test_any_array_gives_the_result_of_float64_and_is_left_alone():
    values = np.array([1.0, 2.0, 4.0])
    frozen = values.copy()
    frozen.flags.writeable = False
    forms = [[1, 2, 4], values.astype(int), values.astype("f4"), values.repeat(2)[::2], frozen]
    for optimizer in (SGD(0.1, 0.9), fe.Adam(0.1)):
        expected = fe.loss_curve(Quadratic(values, values), optimizer, 30)
        for form in [*forms, values.astype(">f8")]:
            np.testing.assert_array_equal(
                fe.loss_curve(Quadratic(form, form), optimizer, 30), expected
            )
            assert list(form) == [1, 2, 4]


def test_a_problem_does_not_follow_its_input_and_survives_pickling():
    values = np.linspace(0.1, 1, 1000)
    problem = Quadratic(values)
    before = fe.steps_to(problem, SGD(0.1), 0.01)
    values *= 2
    assert fe.steps_to(pickle.loads(pickle.dumps(problem)), SGD(0.1), 0.01) == before


def test_constructors_agree():
    by_gradient = Quadratic.from_gradient([0.5, 2], [1, -4], optimum=7)
    np.testing.assert_array_equal(by_gradient.x0, [9, 5])
    scaled = shares([0.5, 2], by_gradient.shares, grad_norm=17**0.5)
    np.testing.assert_allclose(scaled.gradient, [1, 4])
    assert shares([0.5, 2], [3, 1], multiplicity=[2, 5]).initial_loss == pytest.approx(1)
    np.testing.assert_allclose(Quadratic.log_spaced(3, 0.01, 1).curvature, [0.01, 0.1, 1])
    np.testing.assert_allclose(Quadratic.power_law(3, 2, top=9).curvature, [9, 2.25, 1])


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: fe.Adam(betas=(0.9, 1)), r"betas\[1\].*\[0, 1\).*1\.0"),
        (lambda: fe.Adam(betas=0.9), "two numbers"),
        (lambda: fe.Adam(maximize=True), "maximize"),
        (lambda: SGD(lr=np.nan), "lr.*nan"),
        (lambda: SGD(lr="0.1"), "lr"),
        (lambda: SGD(momentum=1), "momentum"),
        (lambda: SGD(momentun=0.9), "did you mean momentum"),
        (lambda: SGD(nesterov=True), "nesterov"),
        (lambda: Quadratic([1, np.nan]), r"curvature\[1\].*nan"),
        (lambda: Quadratic([1, -2]), r"curvature\[1\].*-2"),
        (lambda: Quadratic([]), "curvature"),
        (lambda: Quadratic([1j]), "real numbers"),
        (lambda: Quadratic([1, None]), "curvature"),
        (lambda: Quadratic(np.eye(2)), "shape"),
        (lambda: Quadratic(1, np.inf), "x0"),
        (lambda: Quadratic([1, 2], [1, 2, 3]), "lengths"),
        (lambda: Quadratic(1, 0), "initial loss is zero"),
        (lambda: Quadratic.power_law(10**12), "size"),
        (lambda: shares([0, 1], [1, 1]), "shares must be 0"),
        (lambda: fe.steps_to(UNIT, SGD(), 1), r"q.*\(0, 1\)"),
        (lambda: fe.steps_to(UNIT, SGD(), 0), "q"),
        (lambda: fe.steps_to(UNIT, SGD(), 1e-310), "q"),
        (lambda: fe.steps_to(UNIT, SGD()), "either q"),
        (lambda: fe.steps_to(UNIT, SGD(), target=2), r"target.*0\.5"),
        (lambda: fe.steps_to(UNIT, SGD, 0.5), "optimizer"),
        (lambda: fe.steps_to([1], SGD(), 0.5), "problem"),
        (lambda: fe.steps_to(UNIT, SGD(), 0.5, max_steps=-1), "max_steps"),
        (lambda: fe.steps_to(UNIT, SGD(), 0.5, max_steps=1.5), "max_steps"),
        (lambda: fe.steps_to(UNIT, fe.Adam(), 0.5, max_steps=10**15), "at most"),
        (lambda: fe.steps_to(UNIT, fe.Adam(), 0.5, method="skip"), "skip"),
        (lambda: fe.steps_to(UNIT, SGD(), 0.5, batch_size=8), "noise"),
        (lambda: fe.loss_curve(UNIT, SGD(), 10**12), "steps"),
        (lambda: fe.loss_curve(UNIT, SGD(), [1, 2.5]), r"steps\[1\]"),
        (lambda: fe.set_threads(0), "threads"),
        (lambda: fe.set_instruction_set("mmx"), "instruction set"),
    ],
)
def test_bad_input_names_its_cause(attempt, words):
    with pytest.raises(ValueError, match=words):
        attempt()


def test_results_print_as_text_and_as_html():
    result = fe.compare(Quadratic(0.5), SGD(0.1), SGD(0.1, 0.9), 0.01)
    assert "fails" in repr(result)
    assert "<td>44</td>" in result._repr_html_()
    assert "<td>44</td>" in result.run._repr_html_()
