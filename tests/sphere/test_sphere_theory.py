"""The angular clock's formulas, its schedule check and its command."""

import json
import math
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

import fastequiv as fe
from fastequiv import schedules, sphere
from fastequiv.study import run_part

HEAVY = fe.SGD(0.1, momentum=0.9, weight_decay=1e-4)
SIZES = {"unit_gradient": 1.0, "dimension": 128}
KINDS = [
    fe.SGD(0.1, weight_decay=1e-3),
    HEAVY,
    HEAVY.replace(nesterov=True),
    HEAVY.replace(dampening=0.5),
    fe.AdamW(1e-3, weight_decay=0.1),
    fe.Adam(1e-3, weight_decay=1e-2),
]
FLAGS = ("sphere", "--lr", 0.1, "--momentum", 0.9, "--weight-decay", 1e-4)


def test_the_known_figures():
    after = HEAVY.replace(lr=1e-3)
    assert sphere.equilibrium(HEAVY).angle == pytest.approx(math.sqrt(2e-5 / 1.9))
    assert sphere.equilibrium(HEAVY).norm is None
    assert sphere.recovery_steps(after, drop=10, within=0.05) == 1_105_635
    adamw = sphere.recovery_steps(fe.AdamW(1e-4, weight_decay=0.1))
    assert adamw == round(math.log(9 / (0.95**-2 - 1)) / 2e-5)
    assert sphere.recovery_steps(after, drop=1.05) == sphere.recovery_steps(after, drop=1) == 0
    ratios = [sphere.linear_scaling(HEAVY, k).ratio for k in (1, 4, 16)]
    assert ratios == pytest.approx([1, 1.877, 3.136], abs=5e-4)
    assert sphere.linear_scaling(KINDS[0], 16).ratio == pytest.approx(1)
    assert sphere.rescaling(HEAVY, 16) == sphere.Rescaling(0.5, 2.0, 4.0)


@pytest.mark.parametrize(
    ("optimizer", "reason"),
    [
        (fe.SGD(0.1), "no equilibrium"),
        (fe.AdamW(weight_decay=0), "no equilibrium"),
        (fe.Adam(weight_decay=0.1), "give unit_gradient and dimension"),
        (fe.AdamW(amsgrad=True), "amsgrad"),
        (fe.AdamW(betas=(0.9, 0.5)), "beta2"),
        (fe.RMSprop(weight_decay=0.1), "not RMSprop"),
        (fe.Lion(), "not Lion"),
        (fe.SGD(1.0, weight_decay=0.5), "less than 0.02"),
        (HEAVY.replace(weight_decay=0.05), "less than 0.00263"),
        (HEAVY.replace(dampening=1), "dampening"),
    ],
)
def test_outside_the_assumptions_there_is_a_statement(optimizer, reason):
    for ask in (sphere.equilibrium, sphere.recovery_steps, lambda o: sphere.check_schedule(o, 9)):
        with pytest.raises(sphere.OutsideTheory, match=reason):
            ask(optimizer)


def test_a_large_eps_and_a_schedule_that_leaves_the_theory_are_refused():
    with pytest.raises(sphere.OutsideTheory, match="eps"):
        sphere.equilibrium(fe.AdamW(eps=0.1), **SIZES)
    with pytest.raises(sphere.OutsideTheory, match="lr=100"):
        sphere.check_schedule(HEAVY.replace(schedule=[1, 1000]), 10)
    with pytest.raises(ValueError, match="at zero"):
        sphere.check_schedule(HEAVY.replace(schedule=[0]), 10)


@given(st.sampled_from(KINDS), st.sampled_from(KINDS), st.sampled_from(["lr", "weight_decay"]))
def test_a_match_has_the_angle_and_changes_one_thing(reference, optimizer, vary):
    matched = sphere.match_angle(reference, optimizer, vary, **SIZES)
    wanted = sphere.equilibrium(reference, **SIZES).angle
    assert sphere.equilibrium(matched, **SIZES).angle == pytest.approx(wanted, rel=1e-11)
    assert matched.replace(**{vary: optimizer.arguments[vary]}) == optimizer


@given(st.sampled_from(KINDS), st.floats(-1.3, 2), st.floats(0.01, 0.3))
def test_the_schedule_check_arrives_when_recovery_steps_says(optimizer, exponent, within):
    drop = 10**exponent
    wait = sphere.recovery_steps(optimizer, drop, within, **SIZES)
    start = 1 / sphere.rescaling(optimizer, drop).weights
    [stage] = sphere.check_schedule(optimizer, wait + 1, within, start=start, **SIZES).stages
    assert stage.steps_needed == pytest.approx(wait, abs=1)
    assert abs(stage.error) == pytest.approx(within, rel=0.01) if wait else stage.reached


@given(
    st.sampled_from([fe.Adam, fe.AdamW]),
    st.tuples(st.floats(-14, 0), st.floats(-6, -1), st.floats(-12, 12), st.floats(-6, -0.01)),
)
def test_adams_recovery_is_found_at_any_scale(kind, exponents):
    lr, forgetting, drop, within = (10**exponent for exponent in exponents)
    optimizer = kind(lr, (0.9, 1 - forgetting), eps=0, weight_decay=0.1)
    try:
        waits = [sphere.recovery_steps(optimizer, drop, w, **SIZES) for w in (within, 1e-6)]
    except sphere.OutsideTheory:
        reject()
    assert 0 <= waits[0] <= waits[1] * 1.001


def test_the_imagenet_recipe():
    by_epoch = sphere.per_epoch(schedules.step([30, 60, 80]), 5000)
    by_step = schedules.step([150_000, 300_000, 400_000])
    checks = [
        sphere.check_schedule(HEAVY.replace(schedule=s), 450_000) for s in (by_epoch, by_step)
    ]
    stages = checks[0].stages
    assert stages == checks[1].stages
    assert [stage.end for stage in stages] == [150_000, 300_000, 400_000, 450_000]
    assert [stage.reached for stage in stages] == [True, True, False, False]
    assert stages[1].error == pytest.approx((1 + 9 * math.exp(-6)) ** -0.5 - 1, rel=1e-3)
    assert stages[2].steps_needed > 1_105_635


SCHEDULES = {
    "warm-up": schedules.warmup(3000),
    "steps": schedules.step([5000, 12_000], warmup=500),
    "cosine": schedules.cosine(20_000, warmup=1000),
    "cosine by epoch": sphere.per_epoch(schedules.cosine(200), 100),
    "ends early": schedules.linear(15_000),
    "trapezium": schedules.warmup_stable_decay(20_000, 1000, 4000, final=0.1),
    "noisy array": np.random.default_rng(0).uniform(0.2, 1, 20_000),
    "restarts": lambda t: 1 - t % 5000 / 5000,
    "from zero": lambda t: min(t / 1000, 1.0),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_any_schedule_follows_the_norms_own_recursion(name):
    optimizer = HEAVY.replace(schedule=SCHEDULES[name])
    check = sphere.check_schedule(optimizer, 20_000, start=0.8)
    squared, angles = (0.8 * sphere.equilibrium(HEAVY, **SIZES).norm) ** 2, []
    for lr in 0.1 * optimizer.rate_schedule.factors(0, 20_000):
        angles.append(lr / math.sqrt(1 - 0.9**2) / squared)
        squared += (lr / 0.1) ** 2 / squared - 2 * lr * 1e-4 / 0.1 * squared
    assert check.angle == pytest.approx(np.array(angles)[check.step], rel=1e-3)
    assert [stage.angle for stage in check.stages] == pytest.approx(
        [angles[stage.end - 1] for stage in check.stages], rel=1e-3
    )
    assert 2 <= len(check.stages) <= 10
    assert len(repr(check).splitlines()) == len(check.stages) + 4
    assert fe.plots.schedule_angles(check).lines[1].get_ydata() == pytest.approx(check.angle)


def test_stages_follow_the_schedules_shape():
    def ends(name):
        check = sphere.check_schedule(HEAVY.replace(schedule=SCHEDULES[name]), 20_000)
        return [stage.end for stage in check.stages]

    assert ends("steps") == [499, 5000, 12_000, 20_000]
    assert ends("restarts") == [5000, 10_000, 15_000, 20_000]
    assert ends("trapezium") == [999, 16_001, 20_000]


@given(st.lists(st.sampled_from([0, 1e-200, 1e-9, 0.1, 1, 2]), max_size=60), st.sampled_from(KINDS))
def test_stages_cover_any_array(factors, optimizer):
    check = sphere.check_schedule(optimizer.replace(schedule=[1, *factors]), 70, **SIZES)
    assert (check.stages[0].begin, check.stages[-1].end) == (0, 70)
    assert all(a.begin < a.end == b.begin for a, b in pairwise(check.stages))
    assert np.isfinite(check.angle).all()


def test_the_theory_loads_nothing_slow():
    script = (
        "import sys, fastequiv as fe; assert 'fastequiv.sphere' not in sys.modules\n"
        "fe.sphere.check_schedule(fe.SGD(weight_decay=1, schedule=[1, 0.1]), 100)\n"
        "import fastequiv.cli.sphere\n"
        "print({'numba', 'torch', 'matplotlib', 'pandas', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_command_answers_every_question(cli, tmp_path):
    status, out, _ = cli(
        *(*FLAGS, "--drop", 10, "--match", "AdamW(lr=1e-3)", "--batch-factor", 4, "--json"),
        *("--schedule", "step([3])", "--epochs", 6, "--steps-per-epoch", 500),
        *("--simulate", "--rescale", "--plot", tmp_path / "a.png", "--report", tmp_path / "a.html"),
    )
    found = json.loads(out)
    assert status == 0
    assert found["equilibrium"]["angle"] == sphere.equilibrium(HEAVY).angle
    assert found["recovery"]["steps"] == sphere.recovery_steps(HEAVY, 10)
    assert found["match"]["weight_decay"] == 0.1
    assert found["linear_scaling"]["ratio"] == sphere.linear_scaling(HEAVY, 4).ratio
    first, second = found["schedule"]["stages"]
    assert (first["end"], first["reached"], second["reached"]) == (1500, True, False)
    assert np.mean(found["simulation"]["angle"][500:]) == pytest.approx(second["target"], rel=0.05)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "steps needed" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_a_statement_is_an_answer_and_leaves_the_others_standing(cli):
    status, out, _ = cli("sphere", "--lr", 0.1, "--drop", 10, "--json")
    [statement] = json.loads(out)["statements"]
    assert (status, "no equilibrium" in statement) == (0, True)
    status, out, _ = cli(*FLAGS, "--match", "lion", "--batch-factor", 4)
    assert (status, "not Lion" in out, "1.877" in out) == (0, True, True)


def test_the_command_simulates_outside_the_theory(cli):
    status, out, _ = cli("sphere", "--lr", 0.1, "--simulate", "--steps", 100)
    assert status == 0
    assert "no equilibrium" in out
    assert "100 steps on RandomGradients" in out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("sphere", "--lr", 0.1, "--plot", "angle.png"), "no equilibrium"),
        ((*FLAGS, "--drop", 0), "drop"),
        ((*FLAGS, "--within", 5), "within"),
        ((*FLAGS, "--schedule", "cosine(10)"), "--steps"),
        ((*FLAGS, "--epochs", 10), "--steps-per-epoch"),
        ((*FLAGS, "--steps", 1e12), "steps"),
        ((*FLAGS, "--steps", 10, "--rescale"), "--simulate"),
        ((*FLAGS, "--vary", "lr"), "--match"),
    ],
)
def test_the_command_refuses_in_a_line(cli, words, cause):
    status, out, errors = cli(*words)
    assert (status, out, errors.count("\n")) == (2, "", 1)
    assert cause in errors


def test_the_study_confirms_its_claims():
    data = run_part("sphere").data
    for part, names, tolerance in [
        ("equilibrium", ("angle", "norm"), 0.01),
        ("recovery", ("steps",), 0.03),
        ("linear_scaling", ("ratio",), 0.01),
    ]:
        for row in data[part]:
            for name in names:
                assert row[f"simulated_{name}"] == pytest.approx(row[name], rel=tolerance)
    for row in data["imagenet"]:
        assert (row["simulated"], row["rescaled"]) == pytest.approx((row["predicted"], 1), rel=0.02)
    assert np.ptp([row["|g|/|w|"] for row in data["scale"]]) < 1e-4
    floors = [row["loss,_last_quarter"] for row in data["loss_floor"]]
    assert [row["loss,_second_quarter"] for row in data["loss_floor"]] == pytest.approx(floors, 0.1)
    assert floors[0] > 2 * floors[1] > 4 * floors[2]
