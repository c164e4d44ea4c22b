"""`tune` with several optimizers."""

import json
import re

import numpy as np
import pytest

import fastequiv as fe
from fastequiv.tuning import tuner

PROBLEM = fe.Quadratic([0.01, 0.1, 1], x0=[1, -2, 0.5], optimum=0.2)
RIVALS = [fe.SGD(), fe.SGD(momentum=0.9), fe.Adam()]


@fe.rule
def Capped(x, g, *, lr=0.1, limit=1.0):
    return -lr * np.clip(g, -limit, limit)


def test_each_optimizer_is_tuned_as_if_alone():
    ranking = fe.tune(PROBLEM, RIVALS, 1e-4)
    assert list(ranking) == ["SGD", "SGD with momentum", "Adam"]
    for label, optimizer in zip(ranking, RIVALS, strict=True):
        assert ranking[label].to_dict() == fe.tune(PROBLEM, optimizer, 1e-4).to_dict()
    frame = ranking.frame()
    assert frame["steps"].is_monotonic_increasing
    assert frame.index[0] == ranking.winner != "SGD"
    assert frame.loc["SGD", "ratio"] == ranking["SGD"].steps / frame["steps"].min()
    assert [row[0] for row in ranking.table().rows] == list(frame.index)


def test_a_setting_goes_to_the_optimizers_that_have_it():
    over = {"lr": [0.1, 1], "momentum": [0.5], "beta2": [0.99], "limit": [0.5, 2]}
    over["Adam"] = {"lr": [0.05]}
    optimizers = [*RIVALS, fe.RMSprop(), Capped()]
    ranking = fe.tune(PROBLEM, optimizers, 0.01, over=over, endpoint="first")
    assert {label: sorted(ranking[label].settings) for label in ranking} == {
        "SGD": ["lr"],
        "SGD with momentum": ["lr", "momentum"],
        "Adam": ["beta1", "beta2", "lr"],
        "RMSprop": ["lr"],
        "Capped": ["limit", "lr"],
    }
    assert set(ranking["Adam"].trials["lr"]) == {0.05}
    table = ranking.table()
    shown = {row[0]: dict(zip(table.header, row, strict=True)) for row in table.rows}
    assert (shown["Adam"]["beta2"], shown["SGD"]["beta2"]) == ("0.99", "-")


def test_momenta_are_tried_even_if_no_optimizer_uses_any_yet():
    ranking = fe.tune(PROBLEM, [fe.SGD(), fe.Adagrad()], 0.01, over={"momentum": [0.5]})
    assert ranking["SGD"].optimizer.momentum == 0.5


def test_one_that_never_gets_there_comes_last_with_its_reason():
    optimizers = {
        "decayed": fe.SGD(weight_decay=1),
        **dict.fromkeys(["wild", "slow", "ok"], fe.SGD()),
    }
    over = {"wild": {"lr": [5, 6]}, "slow": {"lr": [1e-6]}}
    ranking = fe.tune(PROBLEM, optimizers, 1e-4, over=over, max_steps=1000)
    assert ranking.order == ["ok", "decayed", "wild", "slow"]
    assert ranking["ok"].reason is None
    for label, words in ("decayed", "ends up above"), ("wild", "Every"), ("slow", "step 1,000"):
        assert ranking[label].steps is None
        assert re.search(f"^{label}: .*{words}", str(ranking), re.MULTILINE)
    lost = fe.tune(PROBLEM, [fe.SGD(weight_decay=1)], 1e-4)
    assert lost.winner is None
    assert lost.frame()["steps"].isna().all()


def test_optimizers_with_one_name_are_numbered():
    assert list(fe.tune(PROBLEM, (fe.SGD(0.1), fe.SGD(1)), 0.1)) == ["SGD", "SGD #2"]


@pytest.mark.parametrize(
    ("optimizers", "over", "words"),
    [
        ([], None, "at least one"),
        ("adam", None, "'adam'"),
        ({"a": fe.SGD(), "b": 3}, None, "each optimizer"),
        (RIVALS, {"beta3": [0.5]}, "beta3"),
        (RIVALS, {"beta2": [0.5, 1.5]}, "1.5"),
        (RIVALS, {"Adan": {"lr": [1]}}, "Adan"),
        (RIVALS, {"SGD": {"beta2": [0.9]}}, "beta2"),
    ],
)
def test_bad_input_is_refused_before_any_run(optimizers, over, words, monkeypatch):
    monkeypatch.setattr(tuner, "sweep", lambda *_, **__: pytest.fail("a run began"))
    with pytest.raises(fe.InputError, match=words):
        fe.tune(PROBLEM, optimizers, 0.01, over=over)


def test_tables_round_the_rate_but_not_past_the_edge_of_stability():
    over = {"lr": [1.99996123]}
    single = fe.tune(fe.Quadratic([1e-6, 1]), fe.SGD(), 0.01, over=over)
    assert single.optimizer.lr == 1.99996123
    assert single.table().rows[0][0] == "SGD(lr=1.999)"
    assert "1.999" in fe.tune(fe.Quadratic([1e-6, 1]), [fe.SGD()], 0.01, over=over).table().rows[0]
    assert not re.search(r"\.\d{7}", str(fe.tune(PROBLEM, RIVALS, 1e-4)))


def test_sampled_noise_shows_its_interval():
    noisy = PROBLEM.with_noise(0.01)
    table = fe.tune(noisy, [fe.SGD(), fe.Adagrad()], 0.1, batch_size=8, max_steps=200).table()
    shown = {row[0]: row[table.header.index("95% interval")] for row in table.rows}
    assert shown["SGD"] == "-"
    assert re.fullmatch(r"\d+ to \d+", shown["Adagrad"])


def test_the_command(cli):
    line = "tune --curvature 0.01,1 --q 1e-4 --optimizer sgd --optimizer adam"
    status, out, _ = cli(*line.split(), "--over", "beta2=0.9,0.99")
    assert (status, out.count("steps"), out.count("beta2")) == (0, 1, 1)
    sgd, adam = json.loads(cli(*line.split(), "--over", "beta2=0.9,0.99", "--json")[1])
    assert sgd["steps"] == fe.tune(fe.Quadratic([0.01, 1]), fe.SGD(), 1e-4).steps
    assert (adam["label"], adam["ratio"], sgd["ratio"]) == ("Adam", 1, sgd["steps"] / adam["steps"])
    assert adam["settings"]["beta2"] in (0.9, 0.99)
    for bad in ["beta2"], ["beta2=x"], ["nothing=1"], ["lr=1", "--lr", "2"]:
        status, _, err = cli(*line.split(), "--over", *bad)
        assert (status, err.count("\n")) == (2, 1)
