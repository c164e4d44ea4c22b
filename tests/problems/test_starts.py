"""Seeded normal starts, from every entry point."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

import fastequiv as fe
from fastequiv import Adam, Quadratic, families


def drawn(seed, size=50):
    return np.random.default_rng(seed).standard_normal(size)


def first_from(seed):
    return fe.steps_to(Quadratic.power_law(50, x0=drawn(seed)), Adam(0.01), 0.01).first


@pytest.mark.parametrize(
    "build",
    [
        partial(Quadratic, np.ones(50)),
        partial(Quadratic, 1.0, optimum=np.ones(50)),
        partial(Quadratic.power_law, 50),
        partial(Quadratic.log_spaced, 50, 0.1, 1),
        partial(Quadratic.from_spectrum, np.arange(1, 51)),
        partial(families.power_law, 50),
        partial(families.log_spaced, 50),
    ],
)
def test_every_constructor_draws_the_same_start(build, instruction_set):
    assert np.array_equal(build(x0="normal").x0, drawn(0))
    assert np.array_equal(build(x0="normal", seed=7).x0, drawn(7))


def test_the_numbers_stay_what_saved_sweeps_were_made_with():
    expected = [0.1257302210933933, -0.1321048632913019, 0.6404226504432821]
    assert Quadratic.power_law(3, x0="normal").x0.tolist() == expected


def test_a_gradient_norm_scales_the_normal_start():
    problem = families.power_law(50, grad_norm=0.3, x0="normal", seed=2)
    assert np.linalg.norm(problem.gradient) == pytest.approx(0.3)
    assert problem.x0 / problem.x0[0] == pytest.approx(drawn(2) / drawn(2)[0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x0": "uniform"}, "x0 must hold real numbers or be 'normal', got 'uniform'"),
        ({"seed": 3}, "needs x0='normal'"),
        ({"x0": "normal", "seed": -1}, "seed must be an integer"),
        ({"x0": "normal", "seed": None}, "seed must be an integer"),
    ],
)
def test_bad_starts_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        Quadratic.power_law(5, **given)


def test_the_seed_can_be_swept():
    family = partial(families.power_law, size=50, x0="normal")
    table = fe.sweep(family, Adam(0.01), 0.01, over={"seed": [0, 1, 2]})
    assert table["first"].tolist() == [first_from(seed) for seed in range(3)]


def test_the_command_line_keeps_the_two_seeds_apart(cli):
    words = "steps", "--power-law", 50, "--optimizer", "Adam(0.01)", "--q", 0.01, "--json"
    for option, seed in (("--x0-seed", 4), ("--seed", 0)):
        assert f'"first": {first_from(seed)},' in json.dumps(
            json.loads(cli(*words, "--x0", "normal", option, 4)[1])
        )
    status, _, errors = cli(*words, "--x0-seed", 4)
    assert (status, "x0_seed" in errors) == (2, True)


@pytest.mark.parametrize("problem", ["power_law = 50", 'family = "power_law"\nsize = 50'])
def test_a_spec_keeps_the_two_seeds_apart(problem, cli, tmp_path):
    spec = tmp_path / "spec.toml"
    text = f'q = 0.01\noptimizer = "Adam"\nseed = 9\n[over]\nlr = [0.01]\n[problem]\n{problem}\n'
    spec.write_text(text + 'x0 = "normal"\nx0_seed = 4')
    assert cli("sweep", spec, "-o", tmp_path / "out")[0] == 0
    assert pd.read_csv(tmp_path / "out" / "results.csv")["first"].tolist() == [first_from(4)]
    spec.write_text(text + 'x0 = "normal"\nseed = 4')
    status, _, errors = cli("sweep", spec, "-o", tmp_path / "other")
    assert (status, "x0_seed" in errors) == (2, True)
