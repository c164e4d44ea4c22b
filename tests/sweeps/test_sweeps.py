from functools import partial

import numpy as np
import pandas as pd
import pytest

import fastequiv as fe
from fastequiv import SGD, families

TWO = families.two_directions
NOISY = fe.Quadratic.power_law(20, noise=0.01)


def plain(value):
    return None if pd.isna(value) else value


def assert_rows_equal_single_calls(table, question, **options):
    """`question(row)` gives the problem, the reference, the optimizer and compare's keywords."""
    methods = [name.removesuffix("_error") for name in table if name.endswith("_error")]
    for row in table.astype(object).to_dict("records"):
        problem, reference, optimizer, goal = question(row)
        run = fe.steps_to(problem, optimizer, **goal, **options)
        found = plain(row["first"]), plain(row["sustained"]), row["status"], row["sensitive"]
        assert found == (run.first, run.sustained, run.status, run.sensitive), row
        assert plain(row.get("floor", run.floor)) == run.floor
        if reference is None:
            continue
        linear = reference.linear and optimizer.linear
        applying = [name for name in methods if linear or name in ("steady", "startup")]
        judging = {"endpoint": row["endpoint"], "methods": applying}
        one = fe.compare(problem, reference, optimizer, **goal, **options, **judging)
        assert plain(row["t0"]) == one.t0
        for name in methods:
            steps = None if one.predicted.get(name) == fe.NEVER else one.predicted.get(name)
            found = [plain(row[name + ending]) for ending in ("", "_error", "_verdict")]
            assert found == [steps, one.error.get(name), one.verdict.get(name)], (name, row)


def test_a_map_of_two_directions(threads):
    over = {
        "momentum": [0, 0.5, 0.9, 0.98],
        "alpha": [0.001, 0.02, 1],
        "lr": [0.001, 0.1, 1, 5],
        "q": [0.5, 0.01],
        "fast": [0.05, 0.5],
    }
    options = {"reference": "same_lr", "methods": ["steady", "startup", "curvature"]}
    table = fe.sweep(partial(TWO, slow=0.002), SGD(), over=over, max_steps=10**6, **options)
    expected = pd.MultiIndex.from_product(over.values(), names=over).to_frame(index=False)
    pd.testing.assert_frame_equal(table[list(over)], expected)
    assert {"reached", "diverged", "not_reached"} <= set(table["status"])
    assert table["first"].dtype == table["startup"].dtype == "Int64"

    def question(row):
        pair = SGD(row["lr"]), SGD(row["lr"], row["momentum"])
        return TWO(row["alpha"], 0.002, row["fast"]), *pair, {"q": row["q"]}

    assert_rows_equal_single_calls(table, question, max_steps=10**6)


def test_mixed_optimizers_and_sizes():
    optimizers = [
        SGD(momentum=0.9),
        SGD(momentum=0.5, schedule=fe.schedules.warmup(20)),
        SGD(preconditioner=0.5),
        fe.Adam(),
        fe.RMSprop(centered=True),
        fe.Lion(),
    ]
    over = {
        "optimizer": optimizers,
        "size": [3, 40, 700],
        "lr": [0.013, 0.11],
        "weight_decay": [0, 1e-3],
        "beta1": [0.5, 0.8],
        "q": [0.3, 0.05],
    }
    table = fe.sweep(families.power_law, over=over, reference=SGD(0.5), max_steps=1500)
    by_label = {one.described(without=["lr"]): one for one in optimizers}

    def question(row):
        one = by_label[row["optimizer"]].replace(lr=row["lr"], weight_decay=row["weight_decay"])
        one = one.replace(beta1=row["beta1"]) if one.name in ("Adam", "Lion") else one
        return families.power_law(row["size"]), SGD(0.5), one, {"q": row["q"]}

    assert set(table["endpoint"]) == {"first"}
    assert_rows_equal_single_calls(table.sample(90, random_state=0), question, max_steps=1500)


def test_points_a_users_family_and_a_swept_reference():
    calls = []

    def family(width, kind="flat"):
        calls.append(width)
        return fe.Quadratic(np.linspace(0.1, 1, width) ** (1 if kind == "flat" else 2))

    points = [
        {"width": 2, "kind": "flat", "momentum": 0.9, "nesterov": True, "reference.lr": 0.1},
        {"width": 900, "kind": "steep", "momentum": 0.0, "nesterov": False, "reference.lr": 0.2},
        {"width": 2, "kind": "steep", "momentum": 0.5, "nesterov": False, "reference.lr": 0.1},
    ]
    options = {"target": 0.01, "reference": SGD(), "methods": ["startup", "fit"]}
    table = fe.sweep(family, SGD(0.1), over=points, **options)
    assert table[list(points[0])].to_dict("records") == points
    pd.testing.assert_frame_equal(
        fe.sweep(family, SGD(0.1), over=pd.DataFrame(points), **options), table
    )

    def question(row):
        pair = SGD(row["reference.lr"]), SGD(0.1, row["momentum"], nesterov=row["nesterov"])
        return family(row["width"], row["kind"]), *pair, {"target": 0.01}

    assert_rows_equal_single_calls(table, question)
    calls.clear()
    over = {"lr": np.linspace(0.1, 1, 500), "width": [600, 700]}
    fe.sweep(family, SGD(), 0.1, over=over, reference="same_lr")
    assert len(calls) <= 6


@pytest.mark.parametrize("optimizer", [SGD(momentum=0.5), SGD(ema=0.9), fe.Adam()], ids=repr)
def test_noise(optimizer):
    over = {"lr": [0.02, 0.3], "batch_size": [1, 64]}
    table = fe.sweep(NOISY, optimizer, 0.01, over=over, max_steps=3000, reference="same_lr")
    assert ("interval_low" in table) == (optimizer.name == "Adam")

    def question(row):
        goal = {"q": 0.01, "batch_size": row["batch_size"]}
        return NOISY, SGD(row["lr"]), optimizer.replace(lr=row["lr"]), goal

    assert_rows_equal_single_calls(table, question, max_steps=3000)


def test_dense_oscillations_on_a_large_spectrum():
    problem = fe.Quadratic.log_spaced(30_000, 1e-3, 1)
    table = fe.sweep(problem, SGD(0.5), over={"momentum": [0.9, 0.999], "q": [0.1, 0.01]})
    assert_rows_equal_single_calls(
        table, lambda row: (problem, None, SGD(0.5, row["momentum"]), {"q": row["q"]})
    )


def test_labels_leave_out_what_is_swept_and_tell_objects_apart():
    optimizers = [SGD(0.1, schedule=lambda k: 1), SGD(0.1, schedule=lambda k: 0.5), fe.Adam(0.1)]
    table = fe.sweep(TWO(), q=0.5, over={"optimizer": optimizers, "lr": [0.01]})
    labels = ["SGD(schedule=<lambda>)", "SGD(schedule=<lambda>) #2", "Adam"]
    assert table["optimizer"].tolist() == labels


@pytest.mark.parametrize(
    ("optimizer", "axis", "values"),
    [
        (fe.Adam(), "eps", [0, 1e-8, 0.01]),
        (fe.AdamW(), "weight_decay", [0, 1e-4, 0.5]),
        (fe.RMSprop(), "optimizer.alpha", [0, 0.99, 0.99999]),
        (fe.RMSprop(), "momentum", [0, 0.5]),
        (fe.Adagrad(), "lr_decay", [0, 1e-5, 0.1]),
        (fe.Adagrad(), "initial_accumulator_value", [0, 0.01, 5]),
    ],
    ids=str,
)
def test_arrays_of_adaptive_predictions_equal_single_ones(optimizer, axis, values):
    over = {axis: values, "lr": np.geomspace(1e-4, 1, 9), "problem.alpha": [0, 0.003, 0.3, 1]}
    table = fe.sweep(TWO, optimizer, 0.01, over=over, reference=SGD(1, 0.5), max_steps=10**4)

    def question(row):
        own = optimizer.replace(lr=row["lr"], **{axis.removeprefix("optimizer."): row[axis]})
        return TWO(row["problem.alpha"]), SGD(1, 0.5), own, {"q": 0.01}

    assert_rows_equal_single_calls(table, question, max_steps=10**4)


def test_chaotic_cells_equal_single_calls(threads):
    table = fe.sweep(
        TWO(), fe.Adam(), 1e-4, over={"lr": np.geomspace(0.01, 3, 300)}, max_steps=9000
    )
    assert 0 < table["sensitive"].sum() < len(table)
    assert_rows_equal_single_calls(
        table, lambda row: (TWO(), None, fe.Adam(row["lr"]), {"q": 1e-4}), max_steps=9000
    )


def test_a_large_grid_keeps_its_rows_in_place():
    over = {"lr": np.geomspace(0.01, 1, 250), "momentum": np.linspace(0, 0.9, 19).round(2)}
    over["alpha"] = np.geomspace(0.001, 0.5, 20)
    table = fe.sweep(TWO, SGD(), 0.01, over=over, reference="same_lr")

    def question(row):
        return TWO(row["alpha"]), SGD(row["lr"]), SGD(row["lr"], row["momentum"]), {"q": 0.01}

    assert_rows_equal_single_calls(table.sample(300, random_state=0), question)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"over": {"momentun": [0.5]}}, "did you mean momentum"),
        ({"over": {"momentum": [0.5, 1.0, 0.7]}}, "momentum.*1.0"),
        ({"over": {"lr": [0.1, np.nan]}}, "lr"),
        ({"over": {"lr": [0.1, "fast"]}}, "lr.*fast"),
        ({"over": {"lr": []}}, "lr"),
        ({"over": {}}, "over"),
        ({"over": {"alpha": [0.1, 2]}}, "alpha"),
        ({"over": {"q": [0.1, 1]}}, "q"),
        ({"over": {"nesterov": [True], "momentum": [0.9, 0]}}, "nesterov"),
        ({"over": [{"lr": 1}, {"momentum": 0.5}]}, "point 1"),
        ({"over": {"alpha": [0.5]}, "optimizer": fe.RMSprop()}, "problem.alpha or optimizer.alpha"),
        ({"over": {"slow": [0.5]}, "problem": TWO()}, "family"),
        ({"over": {"lr": range(1, 10**6), "q": [0.1] * 10**4}}, "9,999,990,000"),
        (
            {"over": {"lr": range(1, 10**6)}, "optimizer": fe.Adam(), "max_steps": 10**10},
            "999,999 cells.*days",
        ),
        ({"optimizer": fe.Adam(), "endpoint": "sustained"}, "max_steps"),
        ({"problem": lambda floor: TWO(), "over": {"floor": [1]}}, "write problem.floor"),
        ({"problem": lambda x: 1 / x, "over": {"x": [0]}}, "fails at.*ZeroDivisionError"),
        ({"folder": 3}, "folder must be a path"),
        ({"q": None}, "either q"),
        ({"reference": "sgd"}, "reference"),
        ({"methods": "steady"}, "reference"),
    ],
)
def test_bad_sweeps_are_refused(changes, words):
    with pytest.raises(ValueError, match=words):
        fe.sweep(**{"problem": TWO, "optimizer": SGD(), "q": 0.01, "over": {"lr": [1]}} | changes)


def test_tensors_serve_as_axes():
    torch = pytest.importorskip("torch")
    ask = partial(fe.sweep, TWO, fe.Adam(), 0.1)
    expected = ask(over={"lr": [0.25, 0.5], "alpha": [0.5]})
    rates, share = torch.tensor([0.25, 0.5]), torch.tensor(0.5)
    for axis in (rates, rates.bfloat16(), rates.clone().requires_grad_(), list(rates)):
        pd.testing.assert_frame_equal(ask(over={"lr": axis, "alpha": share}), expected)
    points = [{"lr": rate, "alpha": share} for rate in rates]
    pd.testing.assert_frame_equal(ask(over=points), expected)
    betas = [[0.5, 0.75], [0.25, 0.5]]
    tables = (
        ask(over={"betas": torch.tensor(betas, requires_grad=True)}),
        ask(over={"betas": betas}),
    )
    assert tables[0]["first"].tolist() == tables[1]["first"].tolist()


@pytest.mark.parametrize("bad", [{"along": None}, {"method": None}, {"folder": "out"}])
def test_bad_searches_for_flips_are_refused(bad):
    with pytest.raises(fe.InputError, match=next(iter(bad))):
        fe.find_flips(TWO, SGD(0.1), 0.1, **{"along": "alpha", "between": (0.1, 0.5)} | bad)


def test_every_flip_of_a_verdict_is_found():
    heavy, options = SGD(0.1, 0.9), {"along": "alpha", "between": (0.001, 0.5)}
    flips = fe.find_flips(partial(TWO, fast=0.05), heavy, 0.001, method="steady", **options)
    assert len(flips) > 1

    def verdict(alpha):
        return fe.compare(TWO(alpha, fast=0.05), SGD(0.1), heavy, 0.001).verdict["steady"]

    for flip in flips.itertuples():
        assert 0 < flip.after - flip.before <= 1e-6 * flip.after
        assert (
            verdict(flip.before) == flip.verdict_before != flip.verdict_after == verdict(flip.after)
        )
    for alpha in np.geomspace(0.001, 0.5, 101):
        earlier = flips[flips["after"] <= alpha]
        assert verdict(alpha) == [flips["verdict_before"][0], *earlier["verdict_after"]][-1]


def test_a_costly_problem_is_not_made_again_for_each_optimizer_and_predictor():
    made = []

    def turned(rotation):
        made.append(rotation)
        return fe.Quadratic.power_law(200, x0="normal").rotated(rotation)

    over = {"optimizer": [fe.Adam(0.01), fe.Adagrad(0.1)], "rotation": range(8)}
    table = fe.sweep(turned, SGD(), q=0.5, over=over, reference=SGD(0.1))
    assert len(made) < 2 * 8
    result = fe.compare(turned(7), SGD(0.1), fe.Adagrad(0.1), q=0.5)
    expected = [result.t0, result.observed, result.predicted["startup"]]
    assert table[["t0", "first", "startup"]].iloc[-1].tolist() == expected
