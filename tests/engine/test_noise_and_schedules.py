import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fastequiv as fe
from fastequiv import SGD, schedules
from fastequiv.engine.native import doubles, lib

import naive

NOISY = fe.Quadratic([0.01, 0.3, 2], [3, 1, -1], 0.2, multiplicity=[2, 1, 1], noise=[0.1, 0, 3])
LINEAR = [
    SGD(0.2),
    SGD(0.2, 0.9),
    SGD(0.2, 0.9, dampening=0.4),
    SGD(0.6, 0.9, nesterov=True),
    SGD(0.1, 0.5, weight_decay=0.05),
    SGD(0.1, 0.8, preconditioner=0.5),
    SGD(1.0),
    SGD(1.01),
]


@pytest.mark.parametrize("sgd", LINEAR, ids=repr)
@pytest.mark.parametrize("method", ["step", "skip"])
def test_expected_loss_against_covariance_matrices(sgd, method, instruction_set):
    expected = naive.expected_curve(NOISY, sgd, 400, 16)
    options = {"batch_size": 16, "method": method}
    np.testing.assert_allclose(fe.loss_curve(NOISY, sgd, 400, **options), expected, rtol=1e-11)
    for q in np.geomspace(min(expected.min() * 0.9, 0.5), 0.99, 12):
        assert naive.agrees(fe.steps_to(NOISY, sgd, q, max_steps=400, **options), expected, q)


@pytest.mark.parametrize("sgd", LINEAR[:6], ids=repr)
def test_the_floor_is_where_the_curve_ends_up(sgd):
    late = fe.loss_curve(NOISY, sgd, [10**5], batch_size=16, method="step")[0]
    assert fe.loss_floor(NOISY, sgd, batch_size=16) == pytest.approx(late, rel=1e-10)


@pytest.mark.parametrize("sgd", LINEAR[:6], ids=repr)
def test_schedules_and_averaging_with_and_without_noise(sgd):
    schedule = schedules.cosine(300, 0.05, warmup=20)
    factors, moving = schedule.factors(0, 400), sgd.replace(schedule=schedule)
    for optimizer in (moving, moving.replace(ema=0.95)):
        quiet = naive.sgd_curve(NOISY, optimizer, 400, float, factors)
        np.testing.assert_allclose(fe.loss_curve(NOISY, optimizer, 400), quiet, rtol=1e-10)
        noisy = naive.expected_curve(NOISY, optimizer, 400, 4, factors)
        np.testing.assert_allclose(fe.loss_curve(NOISY, optimizer, 400, batch_size=4), noisy, 1e-10)


@pytest.mark.parametrize(
    ("sgd", "batch_size", "expected"),
    [
        (SGD(1), 4096, (13_611, 13_611, "reached")),
        (SGD(1, 0.99), 2**20, (543, 572, "reached")),
        (SGD(1), 64, (None, None, "never")),
    ],
)
def test_the_noisy_quadratic_model(sgd, batch_size, expected):
    curvature = 1 / np.arange(1, 10**4 + 1)
    problem = fe.Quadratic(curvature, noise=curvature)
    result = fe.steps_to(problem, sgd, target=0.01, batch_size=batch_size)
    assert (result.first, result.sustained, result.status) == expected
    if result.status == "never":
        floor = (curvature / (2 - curvature)).sum() / (2 * 64) / problem.initial_loss
        assert result.floor == pytest.approx(floor, rel=1e-11)


def test_noisy_skipping_at_a_quarter_turn():
    problem = fe.Quadratic.from_shares([1, 1e-9], [0.01, 0.99], noise=[1, 0])
    assert fe.steps_to(problem, SGD(2, 0.9999), 0.02, batch_size=1e6).first == 100_383
    [ratio] = fe.loss_curve(fe.Quadratic(1, noise=1), SGD(2, 0.9999), [49153], batch_size=1e5)
    assert ratio == pytest.approx(0.19869445287, rel=1e-10)


@given(
    st.floats(1, 5),
    st.sampled_from([-1, 1]),
    st.floats(0.01, 14),
    st.floats(0, 7),
    st.floats(0, 8),
    st.booleans(),
)
def test_noisy_skipping_against_80_digits(nines, side, closeness, log_step, log_batch, nesterov):
    momentum, step, batch_size = 1 - 10**-nines, int(10**log_step), 10**log_batch
    quarter_turn = 1 if nesterov else 1 + momentum
    lr = quarter_turn * (1 + side * 0.3 * 10**-closeness)
    sgd = SGD(lr, momentum, nesterov=nesterov)
    problem = fe.Quadratic(1, noise=1)
    [ratio] = fe.loss_curve(problem, sgd, [step], batch_size=batch_size, method="skip")
    assert ratio == pytest.approx(naive.exact_noisy_ratio(1, sgd, step, batch_size), rel=1e-10)


@pytest.mark.parametrize("sgd", LINEAR[:6], ids=repr)
@pytest.mark.parametrize("batch_size", [None, 1000])
def test_skipping_from_a_schedules_end_matches_stepping(sgd, batch_size):
    slow = sgd.replace(lr=sgd.lr / 100, schedule=schedules.warmup(300))
    curve = fe.loss_curve(NOISY, slow, 60_000, batch_size=batch_size)
    for q in np.geomspace(curve.min() * 1.01, 0.9, 5):
        result = fe.steps_to(NOISY, slow, q, max_steps=60_000, batch_size=batch_size)
        assert naive.agrees(result, curve, q)


@fe.rule
def SampledMomentum(x, g, v, *, lr, momentum):
    v = momentum * v + g
    return -lr * v, v


def test_exact_moments_lie_within_the_interval_of_sampled_runs():
    curvature = 1 / np.arange(1, 51)
    problem, options = fe.Quadratic(curvature, noise=curvature), {"q": 0.1, "batch_size": 4}
    exact = fe.steps_to(problem, SGD(0.01, 0.8), **options).first
    sampled = SampledMomentum(0.01, momentum=0.8)
    intervals = [fe.steps_to(problem, sampled, seed=s, **options).first_interval for s in range(60)]
    assert sum(low <= exact <= high for low, high in intervals) >= 52
    assert np.median([high - low for low, high in intervals]) < 0.2 * exact


def test_replicas_depend_on_the_seed_alone():
    problem = fe.Quadratic.power_law(700, noise=0.5)

    def curve(seed, threads, steps=200):
        fe.set_threads(threads)
        try:
            return fe.loss_curve(problem, fe.Adam(0.01), steps, batch_size=2, replicas=7, seed=seed)
        finally:
            fe.set_threads(None)

    np.testing.assert_array_equal(curve(1, 1), curve(1, 3, steps=300)[:201])
    assert not np.array_equal(curve(1, 1), curve(2, 1))
    result = fe.steps_to(problem, fe.Adam(0.01), 0.5, batch_size=2, replicas=7, seed=1)
    low, high = result.first_interval
    assert low <= naive.endpoints(curve(1, 1, steps=500), 0.5)[0] <= high


def test_the_noise_is_normal_and_independent(instruction_set):
    numbers, other = np.empty((2, 400_003))
    lib.fe_normals(0, 0, doubles(numbers), len(numbers))
    lib.fe_normals(1, 0, doubles(other), len(other))
    assert stats.kstest(numbers, "norm").pvalue > 0.001
    assert stats.kurtosis(numbers) == pytest.approx(0, abs=0.03)
    for shifted in (np.roll(numbers, 1), np.roll(numbers, 64), other):
        assert abs(np.corrcoef(numbers, shifted)[0, 1]) < 0.006
        assert abs(np.corrcoef(numbers**2, shifted**2)[0, 1]) < 0.006
    lib.fe_normals(0, 5, doubles(other), 11)
    np.testing.assert_array_equal(other[:11], numbers[5:16])


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (schedules.warmup(4), [0.25, 0.5, 0.75, 1, 1, 1]),
        (schedules.linear(4, final=0.2), [1, 0.8, 0.6, 0.4, 0.2, 0.2]),
        (schedules.cosine(3), [1, 0.75, 0.25, 0, 0, 0]),
        (schedules.step([2, 4], 0.5), [1, 1, 0.5, 0.5, 0.25, 0.25]),
        (schedules.warmup_stable_decay(5, warmup=2, decay=2), [0.5, 1, 1, 1, 0.5, 0]),
        (schedules.as_schedule([1, 3]), [1, 3, 3, 3, 3, 3]),
    ],
    ids=str,
)
def test_schedule_shapes_and_their_printed_form(schedule, expected):
    for form in (schedule, schedules.parse(repr(schedule))):
        for begin in range(6):
            np.testing.assert_allclose(form.factors(begin, 6), expected[begin:], atol=1e-15)


@pytest.mark.parametrize("name", ["SGD", "AdamW", "RMSprop", "Adagrad"])
def test_a_function_schedule_matches_torchs_lambda_lr(name):
    torch = pytest.importorskip("torch")

    def factor(update):
        return 1 / (1 + update / 50)

    x, losses = torch.ones(1, dtype=torch.float64), []
    theirs = getattr(torch.optim, name)([x], lr=0.002, weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(theirs, factor)
    for _ in range(300):
        losses.append(x.item() ** 2)
        x.grad = x.clone()
        theirs.step()
        scheduler.step()
    ours = getattr(fe, name)(0.002, weight_decay=0.1, schedule=factor)
    np.testing.assert_allclose(fe.loss_curve(fe.Quadratic(1), ours, 299), losses, rtol=1e-10)


@pytest.mark.parametrize("ema", [0, 0.5])
@pytest.mark.parametrize("max_steps", [None, 10**9])
def test_a_schedule_that_ends_at_zero_ends_the_run(ema, max_steps):
    problem, sgd = fe.Quadratic(1), SGD(0.01, schedule=schedules.linear(50), ema=ema)
    curve = fe.loss_curve(problem, sgd, 500)
    far, near = fe.steps_to(problem, sgd, [0.01, 0.7], max_steps=max_steps)
    assert (far.status, far.floor) == ("never", curve[-1])
    assert near.sustained == (max_steps and naive.endpoints(curve, 0.7)[1])


def test_moments_survive_a_spike_of_thirty_orders_of_magnitude():
    schedule = schedules.cosine(200, warmup=10)
    problem = fe.Quadratic(2, noise=1)
    sgd = SGD(1, 0.9, nesterov=True, schedule=schedule, ema=0.9)
    with mpmath.workdps(80):
        exact = naive.expected_curve(problem, sgd, 300, 256, schedule.factors(0, 301), mpmath.mpf)
    curve = fe.loss_curve(problem, sgd, 300, batch_size=256)
    assert curve.max() > 1e30
    assert curve[-1] == pytest.approx(float(exact[-1]), rel=1e-6)
    assert curve.min() > 0
    # Until the average has forgotten the spike, doubles cannot resolve it, and the result says so.
    assert fe.steps_to(problem, sgd, 0.01, batch_size=256, max_steps=300).sustained_sensitive


def test_bad_schedules_are_refused():
    with pytest.raises(ValueError, match=r"schedule\(7\).*-1"):
        fe.loss_curve(NOISY, SGD(schedule=lambda update: -1 if update == 7 else 1), 10)
    for bad in ([1, np.nan], "cosin(10)", "cosine()", "__import__('os')"):
        with pytest.raises(ValueError, match="schedule"):
            SGD(schedule=bad)
