import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fastequiv as fe
from fastequiv.engine import problem_batch

import naive
from hard_problems import disagreement, hard_question, offset_disagreement, offset_question

seeds = st.integers(0, 2**32)


@settings(max_examples=300)
@given(seeds, st.integers(1, 5000))
def test_skipping_agrees_with_stepping(instruction_set, seed, horizon):
    assert disagreement(seed, horizon) is None


@given(seeds, st.integers(1, 600))
def test_skipping_agrees_with_a_naive_loop(seed, horizon):
    problem, sgd, q = hard_question(np.random.default_rng(seed))
    result = fe.steps_to(problem, sgd, q, max_steps=horizon)
    assert naive.agrees(result, naive.sgd_curve(problem, sgd, horizon), q)


@given(seeds)
def test_stepping_without_a_horizon_ends_in_the_same_proof(seed):
    problem, sgd, q = hard_question(np.random.default_rng(seed))
    skipped = fe.steps_to(problem, sgd, q)
    if (skipped.sustained or np.inf) < 10**5:
        assert fe.steps_to(problem, sgd, q, method="step") == skipped


@pytest.mark.parametrize("mu", [0, 0.5, 0.9, 0.9999])
@pytest.mark.parametrize("h", [1e-7, 1e-10, 1e-14])
@pytest.mark.parametrize("kind", [{}, {"nesterov": True}, {"dampening": 0.3}])
def test_huge_counts_against_high_precision(mu, h, kind, instruction_set):
    sgd = fe.SGD(0.1, mu, **(kind if mu else {}))
    problem, q = fe.Quadratic.from_shares([10 * h, 37 * h, 5], [1, 2, 3]), 0.003
    step = fe.steps_to(problem, sgd, q).sustained
    assert naive.exact_ratio(problem, sgd, step) <= q * (1 + 1e-12)
    assert naive.exact_ratio(problem, sgd, step - 1) > q * (1 - 1e-12)


@pytest.mark.parametrize("method", ["step", "skip"])
def test_a_margin_thinner_than_doubles_is_decided_in_higher_precision(method):
    """Near a zero crossing the loss is a tiny difference, which doubles get wrong early on."""
    problem, sgd = fe.Quadratic(0.37), fe.SGD(0.1, 0.9999)
    curve = fe.loss_curve(problem, sgd, 30_000)
    step = int(curve.argmin())
    lowest = float(naive.exact_ratio(problem, sgd, step))
    assert abs(curve[step] / lowest - 1) > 1e-11
    for side, expected in ((1, step), (-1, None)):
        q = lowest * (1 + side * 1e-12)
        assert fe.steps_to(problem, sgd, q, max_steps=30_000, method=method).first == expected


def test_chosen_steps_against_high_precision():
    problem, sgd = fe.Quadratic([1e-8, 1e-4, 3]), fe.SGD(0.1, 0.99)
    steps = [10**9, 0, 1, 17, 17, 1234, 10**6 + 1]
    expected = [float(naive.exact_ratio(problem, sgd, step)) for step in steps]
    np.testing.assert_allclose(fe.loss_curve(problem, sgd, steps), expected, rtol=1e-13)


SPECTRA = {
    "power law": lambda rng: 1 / np.arange(1, 20_001),
    "log-uniform": lambda rng: 10 ** rng.uniform(-7, 0.2, 20_000),
    "narrow": lambda rng: rng.uniform(0.01, 0.0101, 5000),
    "repeated": lambda rng: rng.choice([0, 1e-5, 1.001e-5, 1.002e-5, 0.3], 5000),
    "up to the edge": lambda rng: rng.uniform(0, 1.999, 20_000),
}


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize(
    "sgd",
    [fe.SGD(1), fe.SGD(1, 0.9), fe.SGD(0.1, 0.99), fe.SGD(0.6, 0.9, nesterov=True), fe.SGD(1.2)],
    ids=repr,
)
def test_a_compressed_spectrum_is_as_good_as_the_whole(spectrum, sgd, monkeypatch):
    rng = np.random.default_rng(0)
    curvature = SPECTRA[spectrum](rng)
    x0 = rng.normal(size=len(curvature)) * 10 ** rng.uniform(-6, 0, len(curvature))
    steps, targets = np.unique(np.geomspace(1, 1e8, 40).astype(int)), [0.5, 1e-2, 1e-6, 1e-25]

    def answers():
        problem = fe.Quadratic(curvature, x0)
        return fe.loss_curve(problem, sgd, steps), fe.steps_to(problem, sgd, targets)

    ratios, results = answers()
    monkeypatch.setattr(problem_batch, "COMPRESSIBLE", 10**9)
    exact_ratios, exact_results = answers()
    np.testing.assert_allclose(ratios, exact_ratios, rtol=2e-11, atol=1e-290)
    assert results == exact_results


@pytest.mark.parametrize(
    "sgd", [fe.SGD(0.5, 0.999), fe.SGD(0.5, 0.9, weight_decay=1e-4), fe.SGD(1)], ids=repr
)
@pytest.mark.parametrize("max_steps", [150, 9000, None])
def test_every_route_for_a_large_problem_gives_one_answer(sgd, max_steps):
    problem = fe.Quadratic.log_spaced(20_000, 1e-3, 1, optimum=1e-2)
    auto, *forced = (
        fe.steps_to(problem, sgd, [0.3, 0.01], max_steps=max_steps, method=method)
        for method in ("auto", "step", "skip")
    )
    assert forced == [auto, auto]


@given(seeds)
@example(2011)  # few curvatures, which give a rule equal eigenvalues
def test_compressed_offsets_agree_with_every_direction(seed):
    assert offset_disagreement(seed) is None


@settings(max_examples=30)
@given(seeds)
def test_compressed_offsets_agree_with_extended_precision(seed):
    problem, sgd = offset_question(np.random.default_rng(seed))
    curve = naive.sgd_curve(problem, sgd, 300)
    for q in (0.9, 0.01, float(curve.min()) * 1.0001):
        if 1e-12 < q < 1:
            result = fe.steps_to(problem, sgd, q, max_steps=300, method="skip")
            assert naive.agrees(result, curve, q)


@pytest.mark.parametrize("width", [0, 1e-9, 1e-5, 1e-2])
def test_errors_that_pass_through_zero_together_keep_their_digits(width):
    """At step 100 the loss is what little is left between two large terms."""
    curvature = 0.1 * (1 + width * np.random.default_rng(0).random(2000))
    sgd, left = fe.SGD(0.05, weight_decay=0.1), 0.99**100
    optimum = 2 * left / (1 - left) * (1 + 1e-6)
    problem = fe.Quadratic(curvature, optimum + 1, optimum)
    expected = naive.sgd_curve(problem, sgd, 120).astype(float)
    assert expected.argmin() == 100
    found = fe.loss_curve(problem, sgd, 120, method="skip")
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_questions_with_and_without_decay_share_a_problem():
    def problem():
        return fe.Quadratic.power_law(5000, x0="normal", optimum=0.1)

    decays = [0, 1e-5, 1e-3]
    table = fe.sweep(problem(), fe.SGD(0.5, 0.9), 0.1, over={"weight_decay": decays})
    alone = [fe.steps_to(problem(), fe.SGD(0.5, 0.9, 0, one), 0.1, method="step") for one in decays]
    assert table["sustained"].tolist() == [result.sustained for result in alone]


@pytest.mark.parametrize("batch_size", [None, 1e12])
@pytest.mark.parametrize("max_steps", [150_001, 10**6])
def test_leaps_over_long_ringing_find_the_last_crossing(batch_size, max_steps):
    problem = fe.Quadratic([0.001, 0.07, 0.5], x0=[6, 1, 2], noise=1.0)
    ringing, options = fe.SGD(0.1, 1 - 2e-5), {"batch_size": batch_size}
    above = fe.loss_curve(problem, ringing, max_steps, method="step", **options) > 0.01
    found = fe.steps_to(problem, ringing, 0.01, max_steps=max_steps, method="skip", **options)
    assert found.first == above.argmin()
    assert found.sustained == (None if above[-1] else np.flatnonzero(above)[-1] + 1)


def test_ringing_for_too_long_to_walk_through_is_answered():
    """The swings shrink by the momentum at each step, and some time both peak together."""
    found = fe.steps_to(fe.families.two_directions(), fe.SGD(0.1, 1 - 2.0**-37), 0.01)
    assert found.sustained == pytest.approx(np.log(100) * 2**37, rel=0.01)
