"""The curvature and fit predictors."""

import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fastequiv as fe
from fastequiv.counts import FOREVER
from fastequiv.optimizers import OptimizerColumns
from fastequiv.predictors import PREDICTORS, Questions
from fastequiv.predictors.fit.predictor import fitted_problem
from fastequiv.predictors.response import error_after, mean_swinging_loss, stability_edge

PLAIN, HEAVY = fe.SGD(lr=0.1), fe.SGD(lr=0.1, momentum=0.9)
POWER_LAW = fe.Quadratic.power_law(200)
CURVE = fe.loss_curve(POWER_LAW, PLAIN, 2000)

linear_optimizers = st.builds(
    lambda lr, momentum, kind: fe.SGD(
        lr,
        momentum,
        dampening=0.3 * (kind == "dampened"),
        nesterov=kind == "nesterov" and momentum > 0,
    ),
    st.sampled_from([0.01, 0.1, 1.0]),
    st.sampled_from([0.0, 0.25, 0.5, 0.9, 0.99]),
    st.sampled_from(["plain", "dampened", "nesterov"]),
)


def random_cases(seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        curvature = 5e-4 * 1e4 ** rng.random(rng.integers(2, 51))
        problem = fe.Quadratic.from_shares(curvature, rng.exponential(size=len(curvature)))
        yield problem, 0.001 * 800 ** rng.random(), rng


@given(linear_optimizers, st.sampled_from([1e-9, 1e-3, 0.25, 0.9, 1.0, 1.2]))
def test_the_closed_form_matches_the_kernels(optimizer, h):
    curvature = h / optimizer.lr
    errors = error_after(optimizer, np.array([curvature]), np.arange(60.0))
    stepped = fe.loss_curve(fe.Quadratic(curvature), optimizer, 59)
    np.testing.assert_allclose(errors**2, stepped, rtol=1e-6, atol=1e-9)


@given(linear_optimizers)
def test_the_stability_edge_is_where_divergence_begins(optimizer):
    edge = stability_edge(optimizer)
    assert fe.loss_floor(fe.Quadratic(0.999 * edge), optimizer) == 0
    assert fe.loss_floor(fe.Quadratic(1.001 * edge), optimizer) == np.inf


@given(linear_optimizers, st.integers(1, 10**9), st.floats(1e-6, 0.99))
def test_curvature_gives_t0_back_for_the_reference_itself(optimizer, t0, q):
    assert fe.predict_steps(t0, optimizer, optimizer, "curvature", q=q, endpoint="first") == t0


@pytest.mark.parametrize("curvature", [1e-6, 0.001, 0.01])
@pytest.mark.parametrize("pair", [(PLAIN, HEAVY), (HEAVY, fe.SGD(0.05, 0.95, nesterov=True))])
def test_curvature_is_within_a_step_or_two_on_one_direction(curvature, pair):
    result = fe.compare(fe.Quadratic(curvature), *pair, q=0.01)
    assert abs(result.predicted["curvature"] - result.observed) <= 2


def test_many_cells_agree_with_single_questions():
    bold = fe.SGD(lr=50)
    cells = [
        (t0, reference, optimizer, q)
        for t0 in (3, 45, 3466)
        for reference in (PLAIN, HEAVY, fe.SGD(0.1, 0.5, weight_decay=0.01))
        for optimizer in (HEAVY, bold)
        for q in (0.01, 0.5)
    ]
    t0, references, others, q = zip(*cells, strict=True)
    names = "lr", "momentum", "dampening", "nesterov", "weight_decay"
    sides = (
        OptimizerColumns(PLAIN, {n: np.array([getattr(o, n) for o in side], float) for n in names})
        for side in (references, others)
    )
    questions = Questions(np.array(t0), *sides, "sustained", np.array(q))
    many = PREDICTORS["curvature"].predict(questions).tolist()
    singles = [fe.predict_steps(*cell[:3], "curvature", q=cell[3]) for cell in cells]
    assert [{-1: None, FOREVER: fe.NEVER}.get(steps, steps) for steps in many] == singles
    assert {None, fe.NEVER} < set(singles)


def test_compare_adds_curvature_for_linear_optimizers_only():
    assert list(fe.compare(POWER_LAW, PLAIN, HEAVY, 0.1).predicted)[2:] == ["curvature"]
    assert "curvature" not in fe.compare(POWER_LAW, PLAIN, fe.Adam(0.01), 0.1).predicted
    with pytest.raises(fe.InputError, match="needs SGD at a constant rate"):
        fe.compare(POWER_LAW, PLAIN, fe.Adam(0.01), 0.1, methods="fit")


def test_compare_solves_the_fitted_problem():
    result = fe.compare(POWER_LAW, PLAIN, HEAVY, 0.01, methods="fit")
    fitted = fitted_problem(POWER_LAW, PLAIN, result.t0, None)
    assert result.predicted["fit"] == fe.steps_to(fitted, HEAVY, 0.01).sustained == result.observed
    assert fe.predict_steps(result.t0, PLAIN, HEAVY, "fit", q=0.01, losses=CURVE) == result.observed


def test_fit_holds_on_random_problems():
    results = [fe.compare(p, PLAIN, HEAVY, q, methods="fit") for p, q, _ in random_cases(31, 100)]
    assert sum(result.verdict["fit"] == "holds" for result in results) >= 98


@pytest.mark.parametrize(
    ("noise", "every", "floor", "widest"), [(0, 1, 0, 0.02), (0.02, 1, 0, 0.3), (0.01, 10, 0.05, 1)]
)
def test_the_range_contains_the_truth(noise, every, floor, widest):
    inside, widths = 0, []
    for problem, q, rng in random_cases(32, 30):
        t0, truth = (fe.steps_to(problem, one, q).sustained for one in (PLAIN, HEAVY))
        losses = fe.loss_curve(problem, PLAIN, t0 + every)[::every] + floor
        losses *= rng.normal(1, noise, len(losses))
        fit = fe.fit_loss_curve(losses, PLAIN, every=every)
        forecast = fit.predict(HEAVY, target=q + floor)
        if forecast.refusal is None:
            low, high = forecast.quadratic_range or (forecast.low, forecast.high)
            inside += low <= truth <= high and forecast.low <= truth <= forecast.high
            widths.append((high - low) / truth)
    assert inside >= 27
    assert np.median(widths) < widest


@pytest.mark.parametrize(
    ("reference", "optimizer"),
    [
        (HEAVY, PLAIN),
        (fe.SGD(0.1, 0.9, nesterov=True), fe.SGD(0.5)),
        (fe.SGD(0.1, weight_decay=0.01), fe.SGD(0.1, 0.9, weight_decay=0.01)),
        (fe.SGD(3.0, 0.9), HEAVY),  # close to the edge of stability
        (PLAIN, fe.SGD(1.5)),  # which a trace of steeper curvature would blow up
    ],
)
def test_other_pairs_of_optimizers(reference, optimizer):
    t0, truth = (fe.steps_to(POWER_LAW, one, 0.01).sustained for one in (reference, optimizer))
    fit = fe.fit_loss_curve(fe.loss_curve(POWER_LAW, reference, 2 * t0), reference)
    assert fit.predict(optimizer, 0.01).steps == pytest.approx(truth, rel=0.03)


def test_q_counts_the_floor_unless_it_is_given_or_fitted():
    truth, losses = fe.steps_to(POWER_LAW, HEAVY, 0.01).sustained, 3 * CURVE + 2
    assert fe.fit_loss_curve(losses, PLAIN, floor=2).predict(HEAVY, 0.01).steps == truth
    assert fe.fit_loss_curve(losses, PLAIN).predict(HEAVY, target=2.03).steps == truth
    fit = fe.fit_loss_curve(3 * fe.loss_curve(POWER_LAW, PLAIN, 8000) + 2, PLAIN, floor="fit")
    early = fe.fit_loss_curve(losses[:300], PLAIN, floor="fit").predict(HEAVY, 0.02)
    assert "has not flattened out" in early.refusal
    assert fit.floor == pytest.approx(2, abs=0.002)
    assert fit.predict(HEAVY, 0.01).steps == pytest.approx(truth, rel=0.02)
    assert (
        "beyond what the log shows" in fe.fit_loss_curve(losses, PLAIN).predict(HEAVY, 0.01).refusal
    )


@pytest.mark.parametrize("scale", [1e-30, 1, 1e20])
def test_the_fitted_problem_reproduces_the_log(scale):
    losses = scale * (CURVE + 0.5)
    problem = fe.Quadratic.from_loss_curve(losses, PLAIN)
    again = problem.initial_loss * fe.loss_curve(problem, PLAIN, 2000)
    np.testing.assert_allclose(again, losses, rtol=1e-4)
    with pytest.raises(fe.InputError, match="not invariant under rotation"):
        fe.steps_to(problem, fe.Adam(), 0.5)


def test_a_fitted_problem_answers_nothing_beyond_its_log():
    problem = fe.Quadratic.from_loss_curve(CURVE[:101], PLAIN)
    assert fe.steps_to(problem, PLAIN, CURVE[100] * 1.001).first == 100
    for ask in (
        lambda q: fe.steps_to(problem, HEAVY, [0.9, q]),
        lambda q: fe.steps_to(problem.with_noise(1), HEAVY, q, batch_size=9),
        lambda q: fe.compare(problem, PLAIN, HEAVY, q),
        lambda q: fe.sweep(problem, HEAVY, over={"q": [0.9, q]}),
        lambda q: fe.tune(problem, HEAVY, q),
        lambda q: fe.loss_floor(problem, HEAVY),
    ):
        with pytest.raises(fe.InputError, match="beyond what the log shows"):
            ask(CURVE[100] / 2)
    assert np.isnan(fe.loss_curve(problem, PLAIN, [100, 1000])).tolist() == [False, True]


def test_a_log_that_starts_late_measures_q_from_its_first_row():
    forecast = fe.fit_loss_curve(CURVE[50::50], PLAIN, steps=range(50, 2001, 50)).predict(
        HEAVY, 0.1
    )
    assert forecast.low <= fe.steps_to(POWER_LAW, HEAVY, 0.1 * CURVE[50]).sustained <= forecast.high
    assert "starts at step 50" in forecast.notes[0]


@pytest.mark.parametrize("floor", [0, 0.5, "fit"])
def test_q_is_a_fraction_of_the_first_loss_as_it_was_logged(floor):
    losses = (3 * 0.99 ** np.arange(2000) + 1) * np.random.default_rng(0).normal(1, 0.05, 2000)
    fit = fe.fit_loss_curve(losses, PLAIN, floor=floor)
    forecast = fit.predict(HEAVY, 0.59)
    assert forecast.target == pytest.approx(fit.floor + 0.59 * (losses[0] - fit.floor))
    by_target = fit.predict(HEAVY, target=forecast.target)
    assert (by_target.steps, by_target.q) == (forecast.steps, pytest.approx(0.59))


def test_the_default_goal_is_where_the_log_ends():
    forecast = fe.fit_loss_curve(CURVE, PLAIN).predict(HEAVY)
    assert (forecast.t0, forecast.q) == (2000, pytest.approx(CURVE[-1], rel=1e-3))
    assert forecast.steps == fe.steps_to(POWER_LAW, HEAVY, CURVE[-1]).sustained


def test_a_million_rows():
    problem = fe.Quadratic.log_spaced(30, 1e-5, 1)
    losses = fe.loss_curve(problem, PLAIN, 10**6)
    forecast = fe.fit_loss_curve(losses, PLAIN).predict(HEAVY, 1e-5)
    assert forecast.steps == pytest.approx(fe.steps_to(problem, HEAVY, 1e-5).sustained, rel=1e-3)


@pytest.mark.parametrize("momentum", [0.9, 0.99])
def test_noise_in_a_short_log_is_not_taken_for_steep_directions(momentum):
    reference = fe.SGD(0.1, momentum)
    for problem, _, rng in random_cases(33, 10):
        losses = fe.loss_curve(problem, reference, 12) * rng.normal(1, 0.03, 13)
        assert fe.fit_loss_curve(losses, reference).predict(PLAIN).steps != fe.NEVER


def test_momentum_that_swings_within_a_bin():
    problem = fe.Quadratic.from_shares(np.geomspace(1e-6, 5, 30), 1)
    reference = fe.SGD(0.1, 0.999)
    fit = fe.fit_loss_curve(fe.loss_curve(problem, reference, 10**5), reference)
    assert fit.residual < 1e-3
    found, truth = (fe.steps_to(one, PLAIN, 0.3).sustained for one in (fit.problem, problem))
    assert found == pytest.approx(truth, rel=0.05)


@given(st.floats(0.01, 30), st.integers(2, 40), st.integers(1, 9), st.booleans())
def test_the_mean_of_a_swinging_loss_matches_its_steps(curvature, rows, stride, nesterov):
    optimizer, steps = fe.SGD(0.04, 0.99, nesterov=nesterov), 50 + stride * np.arange(rows)
    arguments = (np.array([value], float) for value in (curvature, steps.mean(), rows, stride))
    [mean] = mean_swinging_loss(optimizer, *arguments)
    assume(not np.isnan(mean))
    assert mean == pytest.approx(fe.loss_curve(fe.Quadratic(curvature), optimizer, steps).mean())


STEPS = np.arange(500)


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize(
    "losses",
    [
        1 / (1 + np.exp((STEPS - 200) / 40)) + 0.05,  # a plateau first
        np.exp(-STEPS / 300) * np.where(STEPS < 250, 1, 0.5),  # a drop in the rate
        np.exp(-STEPS / 50) + (STEPS / 700) ** 2,  # overfitting
    ],
)
def test_curves_of_other_shapes_give_no_problem(losses, noise):
    losses = losses * np.random.default_rng(0).normal(1, noise, len(losses))
    with pytest.raises(fe.InputError, match="not that of") as refusal:
        fe.Quadratic.from_loss_curve(losses, PLAIN)
    misfit, explained = map(float, re.findall(r"([\d.]+)%", str(refusal.value)))
    assert misfit > explained
    assert fe.fit_loss_curve(losses, PLAIN).predict(HEAVY, 0.5).quadratic_range is None


@pytest.mark.parametrize(
    ("losses", "options", "cause"),
    [
        ([1.0], {}, "at least 2"),
        ([1, np.nan], {}, r"losses\[1\]"),
        ([1, 1, 1], {}, "does not fall"),
        ([1, 2, 3], {}, "does not fall"),
        ([-1, -2], {"floor": -0.5}, "give floor"),
        ([3, 2, 1], {"steps": [0, 2, 2]}, "must rise"),
        ([3, 2, 1], {"steps": [0, 2]}, "has 2 values"),
        ([3, 2, 1], {"floor": "auto"}, "floor"),
    ],
)
def test_bad_logs_name_the_cause(losses, options, cause):
    with pytest.raises(fe.InputError, match=cause):
        fe.Quadratic.from_loss_curve(losses, PLAIN, **options)


@settings(max_examples=100)
@given(
    st.lists(st.floats(-1, 1e6) | st.floats(0, 1), min_size=2, max_size=8),
    linear_optimizers,
    linear_optimizers,
    st.sampled_from([0.0, "fit"]),
    st.sampled_from([1, 1000]),
)
def test_any_short_log_gets_a_range_or_a_reason(losses, reference, optimizer, floor, every):
    try:
        fit = fe.fit_loss_curve(sorted(losses, reverse=True), reference, floor=floor, every=every)
    except fe.InputError:
        assert max(losses) < 1e-90
        return
    forecast = fit.predict(optimizer, 0.5)
    assert forecast.refusal or forecast.low <= forecast.steps <= forecast.high
