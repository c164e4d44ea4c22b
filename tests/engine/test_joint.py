"""Dense problems, clipping and rules on vectors, where they cross the other features."""

import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm

import fastequiv as fe
from fastequiv.engine import Batch, RunOptions
from fastequiv.engine.joint.walkers import Walkers

import dense_problems
import plain_loops
from plain_loops import Muon, ScheduleFree

SMALL = fe.Quadratic.log_spaced(6, 0.01, 1, x0="normal", optimum=0.5)


def gradient_of(problem):
    if dense := problem.dense:
        return lambda x: dense.hessian @ (x - dense.optimum)
    return lambda x: problem.curvature * (x - problem.optimum)


def ratios_at(problem, points):
    optimum, gradient = (problem.dense or problem).optimum, gradient_of(problem)
    return np.array([(x - optimum) @ gradient(x) / 2 for x in points]) / problem.initial_loss


def plain_adagrad(problem, lr, steps, clip_norm=np.inf):
    gradient, points, squares = gradient_of(problem), [(problem.dense or problem).x0], 0
    for _ in range(steps):
        g = gradient(points[-1])
        g = g * min(1, clip_norm / (np.linalg.norm(g) + 1e-6))
        squares = squares + g * g
        points.append(points[-1] - lr * g / (np.sqrt(squares) + 1e-10))
    return np.array(points)


@pytest.mark.parametrize(
    ("size", "block"),
    [(n, None) for n in (2, 3, 7, 8, 9, 17, 25, 31, 32, 33, 127, 129, 270, 650)]
    + [(33, 2), (100, 7), (300, 130), (2100, 50)],
)
def test_every_size_and_block_against_a_plain_loop(instruction_set, size, block):
    problem = fe.Quadratic.power_law(size, x0="normal", optimum=0.3).rotated(size, block)
    optimizer = fe.Adagrad(0.02, clip_norm=0.1)
    points = plain_adagrad(problem, 0.02, 12, 0.1)
    np.testing.assert_allclose(fe.trajectory(problem, optimizer, 12), points, 1e-9, 1e-12)
    ratios = ratios_at(problem, points)
    np.testing.assert_allclose(fe.loss_curve(problem, optimizer, 12), ratios, 1e-10)
    # Only the right ratio at step 7, to ten digits, gives these counts in every lane.
    over = {"q": ratios[7] * (1 + np.array([1e-10, -1e-10])), "eps": 1e-10 + np.arange(13) * 1e-24}
    table = fe.sweep(problem, optimizer, over=over, max_steps=12)
    assert table["first"].tolist() == [7] * 13 + [8] * 13


@pytest.mark.parametrize("kind", dense_problems.KINDS)
def test_unmarked_endpoints_are_those_of_extended_precision_and_of_float64(kind):
    wrong, tally = dense_problems.trial(0, kind, 60, 2000)
    assert not wrong
    assert tally["first", "unmarked"] >= 45


def test_a_chaotic_endpoint_is_marked():
    problem, adam = SMALL.rotated(), fe.Adam(0.1, (0.9, 0.99))
    result = fe.steps_to(problem, adam, 1e-3, max_steps=20_000)
    assert not result.first_sensitive
    assert result.sustained_sensitive


@pytest.mark.parametrize(
    "problem",
    [
        SMALL,
        fe.Quadratic.power_law(2500, x0="normal"),
        SMALL.rotated(),
        fe.Quadratic.power_law(41, x0="normal").rotated(),
        fe.Quadratic.power_law(140, x0="normal").rotated(1, 100),
    ],
    ids=repr,
)
def test_even_chaos_is_the_same_in_a_sweep_and_alone(instruction_set, threads, problem):
    optimizer, rates = fe.RMSprop(alpha=0.9, clip_norm=0.2), np.geomspace(0.003, 0.3, 19)
    alone = [fe.steps_to(problem, optimizer.replace(lr=lr), 0.003, max_steps=700) for lr in rates]
    table = fe.sweep(problem, optimizer, 0.003, over={"lr": rates}, max_steps=700)
    for name in ("first", "sustained"):
        assert table[name].fillna(-1).tolist() == [getattr(one, name) or -1 for one in alone]
    assert table["sensitive"].tolist() == [
        one.first_sensitive or one.sustained_sensitive for one in alone
    ]


@pytest.mark.parametrize(
    ("size", "block"),
    [(2, 2), (13, 1), (13, 13), (200, 1), (300, 300), (512, 512), (661, 661), (2100, 40)],
)
@pytest.mark.parametrize("ema", [0.0, 0.5])
def test_a_walker_has_the_same_bits_in_any_company(instruction_set, size, block, ema):
    problem = fe.Quadratic.power_law(size, x0="normal", optimum=1).rotated(0, block)
    optimizer = fe.Adam(0.1, weight_decay=0.01, clip_norm=0.1, ema=ema)
    run, found = Batch.of(problem, optimizer, RunOptions(30), np.array([0.1])), []
    for count in (2, 3, 5, 8, 33):
        walkers = Walkers(run, np.zeros(count, np.int64), twins=1)
        while walkers.step < 30:
            walkers.advance(None, 30 - walkers.step)
        found.append(np.c_[walkers.errors(), walkers.records["ratio"]][[0, -1]])
    np.testing.assert_array_equal(found[1:], [found[0]] * 4)


@pytest.mark.parametrize(
    "problem",
    [
        fe.Quadratic.power_law(1100, x0="normal").rotated(),
        fe.Quadratic.power_law(50_000, x0="normal"),
    ],
    ids=repr,
)
def test_threads_that_share_a_step_change_no_bit(problem):
    curves = []
    for count in (1, 2, 3):
        fe.set_threads(count)
        try:
            curves.append(fe.loss_curve(problem, fe.Adam(0.1, clip_norm=0.1, ema=0.5), 40))
        finally:
            fe.set_threads(None)
    np.testing.assert_array_equal(curves[1:], [curves[0]] * 2)


@given(
    kind=st.sampled_from([fe.SGD, fe.Adam, fe.AdamW, fe.NAdam, fe.RAdam, fe.Adagrad, fe.Lion]),
    block=st.sampled_from([1, 2, 4, 6]),
    clip_norm=st.sampled_from([None, 0.05, 1.0]),
    ema=st.sampled_from([0.0, 0.8]),
    schedule=st.sampled_from([None, fe.schedules.cosine(150), fe.schedules.cosine(400, warmup=9)]),
    decay=st.sampled_from([0.0, 0.01]),
    q=st.floats(1e-3, 0.9),
)
def test_endpoints_curves_and_iterates_tell_one_story(
    kind, block, clip_norm, ema, schedule, decay, q
):
    problem = SMALL.rotated(3, block)
    optimizer = kind(0.03, weight_decay=decay, clip_norm=clip_norm, ema=ema, schedule=schedule)
    curve = fe.loss_curve(problem, optimizer, 300)
    points = fe.trajectory(problem, optimizer, 300, measured=True)
    np.testing.assert_allclose(ratios_at(problem, points)[:60], curve[:60], 1e-9)
    result = fe.steps_to(problem, optimizer, q, max_steps=300)
    below = np.flatnonzero(curve <= q)
    assert result.first_sensitive or result.first == (below[0] if len(below) else None)
    stays = np.flatnonzero(curve > q)[-1] + 1
    assert result.sustained_sensitive or result.sustained == (stays if stays <= 300 else None)


@given(seed=st.integers(0, 99), block=st.integers(1, 7), clip_norm=st.sampled_from([None, 0.1]))
def test_no_rotation_changes_sgd(seed, block, clip_norm):
    sgd = fe.SGD(0.3, 0.8, weight_decay=0.01, clip_norm=clip_norm)
    turned = SMALL.rotated(seed, block)
    np.testing.assert_allclose(fe.loss_curve(turned, sgd, 80), fe.loss_curve(SMALL, sgd, 80), 1e-9)


def test_linear_optimizers_still_skip_ahead():
    result = fe.steps_to(fe.Quadratic([1e-12, 1], [1e6, 1]).rotated(), fe.SGD(0.1, 0.9), 0.01)
    assert (result.method, result.sustained > 10**12) == ("skip", True)


def test_a_multiplicity_counts_in_the_norm():
    problem = fe.Quadratic([0.1, 1], [2, 1], multiplicity=[5, 3])
    optimizer, written_out = fe.Adagrad(0.05, clip_norm=0.3), problem.rotated(block=1)
    assert written_out.size == 8
    expected = ratios_at(written_out, plain_adagrad(written_out, 0.05, 50, 0.3))
    np.testing.assert_allclose(fe.loss_curve(problem, optimizer, 50), expected, 1e-11)


@pytest.mark.parametrize("problem", [SMALL, SMALL.rotated()], ids=repr)
def test_a_gradient_is_clipped_before_it_is_preconditioned(problem):
    e, losses = SMALL.start, []
    for _ in range(31):
        g = SMALL.curvature * e
        losses.append(g @ e)
        e = e - 0.5 * g * min(1, 0.1 / (np.linalg.norm(g) + 1e-6)) / SMALL.curvature**0.5
    optimizer = fe.SGD(0.5, preconditioner=0.5, clip_norm=0.1)
    np.testing.assert_allclose(fe.loss_curve(problem, optimizer, 30), losses / losses[0], 1e-10)
    found = ratios_at(problem, fe.trajectory(problem, optimizer, 30))
    np.testing.assert_allclose(found, losses / losses[0], 1e-10)


def test_clipping_is_an_axis_beside_a_familys():
    over = {"alpha": [0.01, 0.3], "clip_norm": [None, 0.01, 0.1], "momentum": [0, 0.9]}
    table = fe.sweep(fe.families.two_directions, fe.SGD(0.1), 0.005, over=over, reference="same_lr")
    for row in table.itertuples():
        clip_norm = over["clip_norm"][row.Index // 2 % 3]
        optimizer = fe.SGD(0.1, row.momentum, clip_norm=clip_norm)
        problem = fe.families.two_directions(row.alpha)
        one = fe.compare(problem, fe.SGD(0.1), optimizer, 0.005, endpoint="first")
        assert (row.first, row.startup) == (one.observed, one.predicted["startup"])


@pytest.mark.parametrize("reference", [fe.SGD(0.5), fe.Adam(0.002)], ids=repr)
def test_rotations_are_a_family(reference):
    over = {"rotation": [0, 1], "block": [1, 2, 6], "optimizer": [fe.Adam(0.01), fe.SGD(0.1, 0.5)]}
    table = fe.sweep(partial(fe.families.rotated, SMALL), None, 0.1, over=over, reference=reference)
    for row in table.itertuples():
        optimizer = over["optimizer"][row.Index % 2]
        one = fe.compare(
            SMALL.rotated(row.rotation, row.block), reference, optimizer, 0.1, endpoint="first"
        )
        assert (row.first, row.t0, row.startup) == (one.observed, one.t0, one.predicted["startup"])


@pytest.mark.parametrize("problem", ['family = "power_law"\nsize = 8', "power_law = 8"])
def test_a_spec_and_the_command_line_rotate_alike(cli, tmp_path, problem):
    spec = tmp_path / "spec.toml"
    spec.write_text(
        f'q = 0.01\noptimizer = "Adam(0.01, clip_norm=0.5)"\n[problem]\n{problem}\nblock = 4\n'
        "[over]\nrotation = { from = 0, to = 2, count = 3 }\n"
    )
    assert cli("sweep", spec, "-o", tmp_path / "out")[0] == 0
    adam, diagonal = fe.Adam(0.01, clip_norm=0.5), fe.Quadratic.power_law(8)
    expected = [fe.steps_to(diagonal.rotated(seed, 4), adam, 0.01).first for seed in range(3)]
    assert fe.read_sweep(tmp_path / "out")["first"].tolist() == expected
    words = "--power-law 8 --rotation 2 --block 4 --optimizer adam --lr 0.01 --clip-norm 0.5"
    assert f'"first": {expected[2]},' in cli("steps", *words.split(), "--q", 0.01, "--json")[1]


def test_a_folder_tells_one_basis_from_another(tmp_path):
    run = partial(fe.sweep, optimizer=fe.Adam(), q=0.1, over={"lr": [0.1]}, folder=tmp_path / "out")
    run(SMALL.rotated(0))
    run(SMALL.rotated(0))
    with pytest.raises(fe.InputError, match="the problem"):
        run(SMALL.rotated(1))


def test_tuning_finds_a_count_that_a_single_run_confirms():
    problem = SMALL.rotated()
    best = fe.tune(problem, fe.Adam(clip_norm=0.5), 0.01, endpoint="first")
    assert fe.steps_to(problem, best.optimizer, 0.01).first == best.steps
    assert best.steps < fe.steps_to(problem, fe.Adam(0.05, clip_norm=0.5), 0.01).first


@pytest.mark.parametrize("replicas", [3, 200])
@pytest.mark.parametrize("block", [1, 4, 6])
def test_sampled_noise_has_the_exact_mean_while_nothing_is_clipped(block, replicas):
    problem = SMALL.with_noise(SMALL.curvature * [9, 1, 0, 3, 1, 2]).rotated(0, block)
    exact = fe.loss_curve(problem, fe.SGD(0.3, 0.5, ema=0.3), 3000, batch_size=4)
    clipped = fe.SGD(0.3, 0.5, ema=0.3, clip_norm=1e9)
    sampled = fe.loss_curve(problem, clipped, 3000, batch_size=4, replicas=replicas)
    assert sampled[500:].mean() == pytest.approx(exact[500:].mean(), rel=0.2 / replicas**0.5)


def test_noise_is_clipped_with_the_gradient():
    problem, rng = SMALL.with_noise(1.0).rotated(), np.random.default_rng(0)
    e, ratios = np.tile(problem.dense.start, (20_000, 1)), [1]
    for _ in range(150):
        g = e @ problem.dense.hessian + rng.normal(size=e.shape) / 2
        e = e - 0.2 * g * np.minimum(1, 0.3 / np.linalg.norm(g, axis=1, keepdims=True))
        ratios.append((e @ problem.dense.hessian * e).sum(axis=1).mean() / 2 / problem.initial_loss)
    sgd, options = fe.SGD(0.2, clip_norm=0.3), {"batch_size": 4, "replicas": 1024}
    np.testing.assert_allclose(fe.loss_curve(problem, sgd, 150, **options), ratios, 0.08)
    result = fe.steps_to(problem, sgd, ratios[30], **options)
    assert abs(result.first - 30) <= 2
    assert fe.steps_to(problem, sgd, 1e-6, batch_size=4).status == "never"


@pytest.mark.parametrize("shape", [(2, 3), (3, 2), (6, 1)])
@pytest.mark.parametrize("problem", [SMALL, SMALL.rotated()], ids=repr)
def test_muon_is_its_plain_loop(problem, shape):
    x0 = (problem.dense or problem).x0
    points = plain_loops.muon(gradient_of(problem), x0, shape, 0.01, 0.9, 50)
    optimizer = Muon(0.01, momentum=0.9, rows=shape[0])
    np.testing.assert_allclose(fe.trajectory(problem, optimizer, 50), points, 1e-9, 1e-11)
    ratios = ratios_at(problem, points)
    np.testing.assert_allclose(fe.loss_curve(problem, optimizer, 50), ratios, 1e-9)
    table = fe.sweep(problem, optimizer, 0.8, over={"lr": [0.02, 0.01]}, reference=fe.SGD(0.01))
    assert table["first"][1] == (ratios <= 0.8).argmax() > table["first"][0]


@pytest.mark.parametrize("problem", [SMALL, SMALL.rotated()], ids=repr)
def test_schedule_free_sgd_is_its_plain_loop(problem):
    x0, optimizer = (problem.dense or problem).x0, ScheduleFree(1.5)
    points, averages = plain_loops.schedule_free(gradient_of(problem), x0, 1.5, 0.9, 200)
    np.testing.assert_allclose(fe.trajectory(problem, optimizer, 200), points, 1e-9)
    np.testing.assert_allclose(
        fe.trajectory(problem, optimizer, 200, measured=True), averages, 1e-9
    )
    ratios = ratios_at(problem, averages)
    np.testing.assert_allclose(fe.loss_curve(problem, optimizer, 200), ratios, 1e-9)
    assert fe.steps_to(problem, optimizer, 0.003).first == (ratios <= 0.003).argmax()
    assert pickle.loads(pickle.dumps(optimizer)).definition.loss_at == "average"


@fe.rule(vector=True, loss_at="before")
def Lagging(x, g, before, earlier, *, lr=0.1):
    if len(x) == 5:
        raise ValueError("not five")
    return -lr * g / np.sqrt((g * g).sum()), x, before


def test_a_rule_on_vectors_has_a_clock_a_point_and_noise():
    problem, optimizer = SMALL.rotated(), Lagging(1e-3)
    points = fe.trajectory(problem, optimizer, 20)
    np.testing.assert_allclose(
        fe.trajectory(problem, optimizer, 20, measured=True)[1:], points[:-1]
    )
    # Its clock is lr·T over the gradient's norm.
    rate = 1e-3 / np.linalg.norm(problem.gradient)
    for one in (problem, SMALL):
        assert fe.predict_steps(100, fe.SGD(rate * 2.345), optimizer, problem=one) == 235
    noisy = fe.loss_curve(problem.with_noise(1e-12), optimizer, 20, batch_size=1e6)
    np.testing.assert_allclose(noisy, fe.loss_curve(problem, optimizer, 20), 1e-7)


def test_a_rule_that_fails_says_where_and_why():
    with pytest.raises(fe.InputError, match="Lagging fails at step 1, on 5 coordinates: not five"):
        fe.steps_to(fe.Quadratic.power_law(5), Lagging(), 0.1)

    @fe.rule(vector=True)
    def Matrix(x, g, *, lr=0.1):
        return -lr * g.reshape(2, -1)

    with pytest.raises(fe.InputError, match="must return the change to x alone, in flat arrays"):
        fe.loss_curve(SMALL, Matrix(), 1)
    with pytest.raises(fe.InputError, match=r"loss_at must name .*\(z, average\), got 'y'"):
        fe.rule(loss_at="y")(ScheduleFree.function)


@pytest.mark.parametrize("kind", [partial(fe.SGD, momentum=0.9), fe.Adam, fe.RMSprop, fe.Lion])
def test_a_clipped_clock_is_the_definitions(kind):
    optimizer = kind(0.01, clip_norm=0.05)
    for grad in (0.01, 3.0):
        flat = fe.Quadratic(1e-7, x0=0, optimum=-grad * 1e7)  # its gradient hardly changes
        moved = -fe.trajectory(flat, optimizer, 50)[-1, 0] / grad
        assert fe.equivalent_time(optimizer, 50, grad) == pytest.approx(moved, rel=1e-4)


def test_a_clipped_clock_sees_the_whole_norm():
    problem = fe.Quadratic([3, 4], multiplicity=4)
    assert fe.predict_steps(100, fe.SGD(0.1), fe.SGD(0.1, clip_norm=3), problem=problem) == 334
    logged = {"grad_norm": 10, "parameters": 10**9}
    assert fe.predict_steps(100, fe.SGD(0.1), fe.SGD(0.1, clip_norm=3), **logged) == 334
    slow, fast = fe.SGD(0.1, clip_norm=3), fe.SGD(0.1, 0.9, clip_norm=3)
    assert fe.predict_steps(100, slow, fast, "steady", problem=problem) == 10


@pytest.mark.parametrize("optimizer", [fe.Adam(1e-3), fe.RMSprop(1e-3, eps=0.01)], ids=repr)
@pytest.mark.parametrize(("size", "block"), [(2, 2), (6, 4), (90, 90)])
def test_a_dense_prediction_matches_the_flow_that_the_clocks_give(optimizer, size, block):
    problem = fe.Quadratic.power_law(size, x0="normal").rotated(1, block)
    dense, steps = problem.dense, fe.predict_steps(500, fe.SGD(0.01), optimizer, problem=problem)

    def loss(times):
        e = expm(-np.diag(times) @ dense.hessian) @ dense.start
        return e @ dense.hessian @ e

    before, after = fe.equivalent_time(optimizer, [steps - 1, steps], dense.gradient)
    assert loss(after) <= loss(np.full(size, 5.0)) < loss(before)


@pytest.mark.parametrize(
    "sgd",
    [
        fe.SGD(1e-4),
        fe.SGD(1e-5, 0.9, 0.3, 0.1),
        fe.SGD(1e-5, 0.9, nesterov=True, preconditioner=0.5),
    ],
    ids=repr,
)
def test_iterates_that_are_jumped_to_are_the_stepped_ones(sgd):
    problem, chosen = SMALL.rotated(), [30_000, 0, 1, 7, 30_000]
    every = fe.trajectory(problem, sgd, 30_000)
    np.testing.assert_allclose(fe.trajectory(problem, sgd, chosen), every[chosen], 1e-10)
    [far] = fe.trajectory(fe.Quadratic(1e-12), fe.SGD(1), [10**12])
    assert far == pytest.approx(np.exp(-1), rel=1e-9)


def test_chosen_steps_are_rows_of_the_whole():
    problem, adam = SMALL.rotated(), fe.Adam(0.01, schedule=fe.schedules.cosine(70_000))
    chosen = [40_000, 3, 0, 32_768, 32_769]
    every = fe.trajectory(problem, adam, 40_000)
    np.testing.assert_array_equal(fe.trajectory(problem, adam, chosen), every[chosen])
    np.testing.assert_array_equal(fe.trajectory(problem, adam, 0), [problem.dense.x0])


def test_paths_are_the_trajectories():
    problem, adam = fe.Quadratic([0.1, 1]).rotated(), fe.Adam(0.1)
    ax = fe.plots.paths(problem, [adam, fe.SGD(3)], [50, 5000])
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), fe.trajectory(problem, adam, 50))
    assert np.abs([ax.get_xlim(), ax.get_ylim()]).max() < 10  # though one diverges


def test_a_log_says_nothing_of_another_clip_norm():
    fit = fe.fit_loss_curve(fe.loss_curve(SMALL, fe.SGD(0.1), 2000), fe.SGD(0.1))
    assert "clip_norm" in fit.predict(fe.SGD(0.2, clip_norm=0.01), q=0.1).refusal


def test_a_calm_run_goes_without_a_twin_and_a_restless_one_does_not(monkeypatch):
    twins, start = [], Walkers.__init__

    def counting(self, batch, questions, count=0):
        twins.append(count)
        start(self, batch, questions, count)

    monkeypatch.setattr(Walkers, "__init__", counting)
    problem = fe.Quadratic.power_law(100, x0="normal").rotated()
    table = fe.sweep(problem, fe.Adam(), 0.1, over={"lr": [1e-3, 2e-3, 5.0]})
    assert twins == [0, 1]
    on_the_edge = fe.loss_curve(problem, fe.Adam(1e-3), int(table["first"][0]))[-1]
    assert fe.sweep(problem, fe.Adam(), on_the_edge, over={"lr": [1e-3, 1]})["sensitive"][0]
    assert fe.steps_to(problem, fe.Adam(1e-3), on_the_edge).first_sensitive


def wide_data():
    return fe.Quadratic.from_least_squares(np.arange(8194.0).reshape(2, 4097) % 7, [1, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fe.Quadratic.power_law(4097).rotated(), "may have 4,096 coordinates.*got 4,097"),
        (lambda: fe.Quadratic.power_law(10**6).rotated(block=2), "got 1,000,000 in blocks of 2"),
        (lambda: fe.Quadratic(1, multiplicity=1e40).rotated(), "may have 4,096"),
        (lambda: fe.Quadratic(1, multiplicity=2.5).rotated(), "whole multiplicities, got 2.5"),
        (lambda: SMALL.rotated(block=0), "block"),
        (lambda: fe.steps_to(wide_data(), fe.Adam(), 0.1), "at most 4,096 coordinates, got 4,097"),
        (lambda: fe.trajectory(wide_data(), fe.SGD(), 1), "at most 4,096 coordinates, got 4,097"),
        (lambda: fe.steps_to(fe.Quadratic.from_spectrum([1, 2]), fe.Adam(), 0.1), "from_hessian"),
        (lambda: fe.trajectory(SMALL, fe.SGD(), 10**8), "at most 100,000,000, got 100,000,001"),
        (lambda: fe.Adam(clip_norm=0), "clip_norm"),
        (lambda: fe.steps_to(SMALL, fe.SGD(clip_norm=1), 0.1, method="skip"), "clip_norm"),
        (lambda: fe.loss_floor(SMALL, fe.SGD(clip_norm=1)), "clip_norm"),
        (lambda: fe.kernels.init(fe.SGD(clip_norm=1), [1]), "clip_norm"),
        (lambda: fe.predict_steps(9, fe.SGD(), fe.SGD(clip_norm=1)), "or a problem"),
        (lambda: fe.equivalent_time(Muon(), 1, grad=1), "whole gradient"),
        (lambda: fe.loss_curve(fe.Quadratic(1, multiplicity=2), Muon(), 1), "no multiplicity"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fe.InputError, match=message):
        call()
