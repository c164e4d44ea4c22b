"""Two real logs, judged; and the commands that take logs."""

import json

import numpy as np
import pytest
from language_model import adamw, losses

import fastequiv as fe
from fastequiv import schedules

PLAIN, HEAVY = fe.SGD(0.1), fe.SGD(0.1, 0.9)
PROBLEM = fe.Quadratic.from_shares([0.001, 0.5], [0.02, 0.98])


def run_of(optimizer, steps, noise=0.0, seed=0, **more):
    curve = fe.loss_curve(PROBLEM, optimizer, steps)
    return fe.LoggedRun(
        curve * np.random.default_rng(seed).normal(1, noise, steps + 1), optimizer, **more
    )


@pytest.mark.parametrize("endpoint", ["first", "sustained"])
@pytest.mark.parametrize("q", [0.1, 0.01])
def test_clean_logs_agree_with_compare(q, endpoint):
    methods = ["steady", "startup", "fit"]
    exact = fe.compare(PROBLEM, PLAIN, HEAVY, q, endpoint=endpoint, methods=methods)
    real = fe.compare_runs(run_of(PLAIN, 5000), run_of(HEAVY, 1000), q, endpoint=endpoint)
    for name in ("t0", "observed", "predicted", "error", "verdict", "trust"):
        assert getattr(real, name) == getattr(exact, name)


def test_a_dip_of_the_scatter_is_no_crossing():
    noisy = run_of(PLAIN, 8000, 0.1)
    result = fe.compare_runs(noisy, run_of(HEAVY, 1000, 0.1, 1), target=0.01, endpoint="first")
    assert np.argmax(noisy.losses <= 0.01) < 0.8 * 3466
    assert (result.t0, result.observed) == (
        pytest.approx(3466, rel=0.04),
        pytest.approx(353, rel=0.1),
    )


def test_the_speed_up_is_measured_at_each_loss():
    losses, ratios = fe.compare_runs(run_of(PLAIN, 9000), run_of(HEAVY, 1000)).speed_ups
    for loss, ratio in zip(losses[::40], ratios[::40], strict=True):
        steps = [fe.steps_to(PROBLEM, one, loss).sustained for one in (PLAIN, HEAVY)]
        assert ratio == steps[0] / steps[1]
    assert ratios.min() == 1 < 9 < ratios.max()


def test_a_count_that_a_log_does_not_show_gets_no_verdict():
    result = fe.compare_runs(run_of(PLAIN, 5000), run_of(HEAVY, 100), target=0.01)
    assert (result.observed, set(result.verdict.values())) == (None, {None})
    assert "comes down to" in str(result)
    late = fe.LoggedRun([0.005, 0.004], HEAVY, [700, 800])
    assert "begins below the target" in str(fe.compare_runs(run_of(PLAIN, 5000), late, 0.01))


def test_across_families_the_predictions_need_the_gradient():
    adam = run_of(fe.Adam(0.01), 3000)
    assert set(fe.compare_runs(run_of(PLAIN, 5000), adam, 0.5).predicted.values()) == {None}
    told = fe.compare_runs(run_of(PLAIN, 5000, grad_norm=1.0, parameters=4), adam, 0.5)
    assert told.predicted["startup"] == fe.predict_steps(told.t0, PLAIN, adam.optimizer, grad=0.5)


@pytest.fixture
def log_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, optimizer, curve, every=100, rates=True):
        steps, schedule = np.arange(0, len(curve), every), optimizer.rate_schedule
        factors = np.ones(len(curve)) if schedule is None else schedule.factors(0, len(curve))
        columns = {"step": steps, "loss": curve[steps], "lr": optimizer.lr * factors[steps]}
        names = list(columns)[: 2 + rates]
        table = np.column_stack([columns[one] for one in names])
        np.savetxt(name, table, "%.8g", ",", header=",".join(names), comments="")
        return name

    return write


@pytest.fixture
def short_logs(log_of):
    shapes = (
        schedules.warmup(300),
        schedules.cosine(10_000, 0.1, 300),
        schedules.step([6000], 0.3, 300),
    )
    return [
        log_of(f"{seed}.csv", adamw(shape), losses(adamw(shape), 10_000, seed=seed))
        for seed, shape in enumerate(shapes)
    ]


LONG = "AdamW(lr=5e-4, weight_decay=0.1, schedule=cosine(20000, final=0.1, warmup=300))"


def test_fit_takes_several_logs_with_their_own_rates(short_logs, cli, tmp_path):
    truth = losses(adamw(schedules.cosine(20_000, 0.1, 300)), 20_000)
    asked = "fit", *short_logs, "--optimizer", LONG, "--target", truth[15_000]
    found = json.loads(cli(*asked, "--json", "--best-schedule")[1])
    assert found["steps"] == pytest.approx(15_000, rel=0.05)
    assert found["final"]["low"] < truth[-1] < found["final"]["high"]
    assert found["schedules"]["ranked"][0]["loss"] <= found["final"]["loss"]
    status, text, _ = cli(*asked)
    assert (status, "The loss at step 20,000 is" in text) == (0, True)
    assert (tmp_path / "0-fit.png").read_bytes().startswith(b"\x89PNG")


def test_the_new_run_inherits_an_adaptive_log(short_logs, cli):
    asked = "fit", *short_logs, "--json", "--target", 3.3
    changed = "--reference", "AdamW(weight_decay=0.1)", "--schedule", LONG[42:-1]
    assert cli(*asked, *changed)[1] == cli(*asked, "--optimizer", LONG)[1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["sgd.csv", "--optimizer", "AdamW(lr=1e-3)"], "say what sgd.csv was trained with"),
        (["sgd.csv", "--momentum", 0.9], "say what sgd.csv was trained with"),
        (["bare.csv", "--optimizer", "AdamW(lr=1e-3)"], "say what bare.csv was trained with"),
        (["bare.csv", "--reference", "AdamW"], "does not hold its learning rate"),
        (["sgd.csv", "--reference", "SGD(0.3)"], "own rate, 0.1"),
        (["sgd.csv", "--reference", "SGD(0.1, schedule=cosine(900))"], "leave the schedule out"),
        (["sgd.csv"] * 3 + ["--reference", "SGD"] * 2, "once for each of the 3 logs"),
        (["sgd.csv", "--reference", "SGD", "--best-schedule"], "needs --steps"),
        (["sgd.csv", "--reference", "SGD", "--grad-norm", 1], "go together"),
        ([], "give a LOG"),
    ],
)
def test_fit_never_guesses_what_wrote_a_log(log_of, cli, words, cause):
    curve = fe.loss_curve(PROBLEM, PLAIN, 2000)
    log_of("sgd.csv", PLAIN, curve), log_of("bare.csv", PLAIN, curve, rates=False)
    status, _, error = cli("fit", *words, "--no-plot")
    assert (status, cause in error) == (2, True), error


def test_a_logged_schedule_is_the_one_that_was_run(log_of):
    for schedule in (schedules.cosine(2000, 0.1, 300), schedules.linear(2000)):
        log = fe.read_loss_log(log_of("a.csv", adamw(schedule), np.linspace(3, 2, 2001), every=20))
        run = fe.LoggedRun(log, fe.AdamW())
        rates = run.optimizer.lr * run.optimizer.schedule.factors(0, 2000)
        np.testing.assert_allclose(rates, 5e-4 * schedule.factors(0, 2000), atol=3e-6)
        assert fe.LoggedRun(log, adamw(schedule)).optimizer == adamw(schedule)


def test_a_rate_that_is_printed_when_it_changes_holds_until_then(tmp_path):
    rows = [f"step {step} loss {3 - step / 100}" for step in range(0, 100, 10)]
    (tmp_path / "log").write_text("\n".join(["lr: 0.1", *rows[:6], "lr: 0.01", *rows[6:]]))
    run = fe.LoggedRun(fe.read_loss_log(tmp_path / "log"), PLAIN)
    np.testing.assert_allclose(run.optimizer.schedule.factors(0, 90)[[0, 45, 65]], [1, 1, 0.1])


def test_compare_takes_two_logs(log_of, cli, tmp_path):
    pair = [
        log_of(name, one, fe.loss_curve(PROBLEM, one, 5000), every=1)
        for name, one in (("a.csv", PLAIN), ("b.csv", HEAVY))
    ]
    asked = "compare", *pair, "--reference", "sgd", "--momentum", 0.9, "--q", 0.01
    found = json.loads(cli(*asked, "--json", "--plot", "both.png", "--report", "both.html")[1])
    assert (found["t0"], found["observed"], found["verdict"]["fit"]) == (3466, 353, "holds")
    assert (tmp_path / "both.png").read_bytes().startswith(b"\x89PNG")
    for words, cause in (
        (pair, "say what each log was trained with"),
        (pair[:1], "two logs or none"),
        ([*pair, "--curvature", 1], "do not go with logs: --curvature"),
        (["--curvature", 1, "--q", 0.1, "--column", "loss"], "need two logs: --column"),
    ):
        assert cause in cli("compare", *words)[2]


def test_predict_tells_a_norm_from_a_size(cli):
    asked = "predict", "--t0", 9000, "--reference-lr", 0.1, "--optimizer", "adam"
    by_norm = cli(*asked, "--grad-norm", 1.2, "--parameters", "1e6", "--json")[1]
    assert by_norm == cli(*asked, "--grad", 0.0012, "--json")[1]
    assert "go together" in cli(*asked, "--grad-norm", 1.2)[2]
    assert "If that is its norm" in cli(*asked, "--grad", 1.2)[1]
