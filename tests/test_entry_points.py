"""Every way of asking gives the same results, and the same errors."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastequiv as fe
from fastequiv import SGD, Quadratic, kernels, predictors
from fastequiv.schedules import step

STORED = Path(__file__).with_name("stored")

PLAIN, HEAVY = SGD(0.1), SGD(0.1, 0.9)
TWO, ONE = ([0.001, 0.5], [6.0, 2.0]), ([0.001], [3.0])
CLOCKS = ["steady", "startup"]
EVERY = [*CLOCKS, "curvature", "fit"]
HORIZON = 60_000


class Doubling(predictors.Predictor):
    name = "doubling"

    def refusal(self, reference, optimizer):
        return None if optimizer.linear else "needs a linear optimizer"

    def is_default(self, reference, optimizer):
        return True

    def predict(self, questions):
        return 2 * questions.t0


@pytest.fixture
def toy():
    predictors.register(Doubling())
    yield
    del predictors.PREDICTORS["doubling"]


@pytest.mark.parametrize("name", ["first", "low", "trusted", "method", "q"])
def test_a_sweep_refuses_a_predictor_under_a_name_that_it_uses(monkeypatch, name):
    monkeypatch.setattr(Doubling, "name", name)
    monkeypatch.setitem(predictors.PREDICTORS, name, Doubling())
    with pytest.raises(fe.InputError, match=f"the name {name}: give the predictor another"):
        fe.sweep(Quadratic(*ONE), HEAVY, over={"q": [0.1]}, reference=PLAIN, methods=name)


def sweep_row(table, index):
    """A row with None for what is missing, and its predictions."""
    row = {name: None if pd.isna(value) else value for name, value in table.iloc[index].items()}
    names = [name.removesuffix("_error") for name in table if name.endswith("_error")]
    return row, {n: fe.NEVER if row[f"{n}_error"] == np.inf else row[n] for n in names}


def words_for(arrays, reference, optimizer, q, methods):
    curvature, x0 = (",".join(map(str, values)) for values in arrays)
    words = ["--curvature", curvature, "--x0", x0, "--reference", reference]
    words += ["--optimizer", optimizer, "--q", q, "--json"]
    return words + [word for name in methods or () for word in ("--method", name)]


def spec_for(folder, arrays, reference, optimizer, q, methods):
    named = f"methods = {json.dumps(methods)}" if methods else ""
    (folder / "spec.toml").write_text(
        f'optimizer = "{optimizer}"\nreference = "{reference}"\nmax_steps = {HORIZON}\n{named}\n'
        f"[problem]\ncurvature = {arrays[0]}\nx0 = {arrays[1]}\n[over]\nq = [{q}, 0.5]\n"
    )
    return folder / "spec.toml"


def printed_counts(output):
    predicted = json.loads(output)["predicted"]
    return {name: fe.NEVER if steps == "never" else steps for name, steps in predicted.items()}


@pytest.mark.parametrize(
    ("arrays", "reference", "optimizer", "methods", "used"),
    [
        (TWO, PLAIN, HEAVY, None, [*CLOCKS, "curvature", "doubling"]),
        (TWO, HEAVY, SGD(0.2, 0.5, nesterov=True), EVERY, EVERY),
        (TWO, PLAIN, SGD(0.1, weight_decay=0.002), EVERY, EVERY),
        (TWO, PLAIN, SGD(10.0), EVERY, EVERY),
        (TWO, PLAIN, SGD(0.1, preconditioner=0.5), None, [*CLOCKS, "doubling"]),
        (TWO, PLAIN, SGD(0.1, preconditioner=0.5), EVERY, EVERY),
        (TWO, PLAIN, SGD(0.3, schedule=step([100], 0.5)), None, CLOCKS),
        (TWO, PLAIN, fe.Adam(0.01), None, CLOCKS),
        (ONE, PLAIN, fe.AdamW(0.1, weight_decay=1), None, CLOCKS),
        (TWO, fe.Adam(0.01), fe.RMSprop(0.01), None, CLOCKS),
        (TWO, PLAIN, fe.RMSprop(0.001, momentum=0.9), None, CLOCKS),
        (ONE, PLAIN, fe.Adagrad(0.1), ["startup"], ["startup"]),
        (TWO, PLAIN, HEAVY, ["doubling"], ["doubling"]),
    ],
    ids=str,
)
def test_results_agree(cli, toy, arrays, reference, optimizer, methods, used):
    problem, q = Quadratic(*arrays), 0.01
    run = fe.steps_to(problem, optimizer, q, max_steps=HORIZON)
    one = fe.compare(problem, reference, optimizer, q, methods=methods, max_steps=HORIZON)
    assert list(one.predicted) == used
    assert one.observed == getattr(run, one.endpoint)
    assert one.t0 == getattr(fe.steps_to(problem, reference, q, max_steps=HORIZON), one.endpoint)

    given = {"q": q, "problem": problem, "endpoint": one.endpoint}
    for name, steps in one.predicted.items():
        assert fe.predict_steps(one.t0, reference, optimizer, name, **given) == steps

    options = {"reference": reference, "methods": methods, "max_steps": HORIZON}
    row, predicted = sweep_row(fe.sweep(problem, optimizer, over={"q": [0.5, q]}, **options), 1)
    assert [row[name] for name in ("first", "sustained")] == [run.first, run.sustained]
    assert (row["status"], row["t0"], list(predicted)) == (run.status, one.t0, used)
    for name, steps in one.predicted.items():
        # Without a true count there is no error, by which a table would show "never".
        assert predicted[name] == (None if steps == fe.NEVER and one.observed is None else steps)
        assert [row[f"{name}_error"], row[f"{name}_verdict"]] == [
            one.error[name],
            one.verdict[name],
        ]

    if not optimizer.schedule and not optimizer.preconditioning:
        rows = (np.array([values]) for values in arrays)
        first, sustained, status, _ = kernels.run_batch(kernels.pack(optimizer), *rows, q, HORIZON)
        assert (first[0], sustained[0]) == (run.first or -1, run.sustained or -1)
        assert kernels.STATUSES[status[0]] == run.status

    words = words_for(arrays, reference, optimizer, q, methods)
    assert printed_counts(cli("compare", *words, "--max-steps", HORIZON)[1]) == one.predicted
    printed = cli("predict", *words, "--t0", one.t0, "--endpoint", one.endpoint)[1]
    assert printed_counts(printed) == one.predicted


@pytest.mark.parametrize(
    ("reference", "optimizer", "q", "name", "message"),
    [
        (PLAIN, fe.Adam(0.01), 0.01, "curvature", "method='curvature' needs SGD at a constant"),
        (fe.Adam(0.01), PLAIN, 0.01, "fit", "or without momentum, got Adam(lr=0.01)"),
        (PLAIN, SGD(0.1, ema=0.9), 0.01, "fit", "method='fit' needs SGD at a constant"),
        (PLAIN, fe.Adam(0.01), 0.01, "doubling", "method='doubling' needs a linear optimizer"),
        (PLAIN, HEAVY, 0.01, "stedy", "fit, doubling, got 'stedy'; did you mean steady?"),
        (PLAIN, HEAVY, 1.5, "steady", "must be a number in (0, 1), got 1.5"),
    ],
    ids=str,
)
def test_errors_agree(cli, toy, tmp_path, reference, optimizer, q, name, message):
    problem, pair = Quadratic(*TWO), (reference, optimizer)
    for call in (
        lambda: fe.predict_steps(100, *pair, name, q=q, problem=problem),
        lambda: fe.compare(problem, *pair, q, methods=name),
        lambda: fe.sweep(problem, optimizer, over={"q": [q]}, reference=reference, methods=name),
    ):
        with pytest.raises(fe.InputError) as raised:
            call()
        assert message in str(raised.value)
    words, spec = words_for(TWO, *pair, q, [name]), spec_for(tmp_path, TWO, *pair, q, [name])
    for command in (
        ("predict", *words, "--t0", 100),
        ("compare", *words),
        ("sweep", spec, "-o", tmp_path / "out"),
    ):
        status, _, said = cli(*command)
        assert status == 2
        assert message in said


def test_a_registered_predictor_is_offered_everywhere(cli, toy, tmp_path):
    assert fe.predict_steps(21, PLAIN, HEAVY, "doubling") == 42
    assert "[steady|startup|curvature|fit|doubling]" in cli("predict", "--help")[1]
    assert (
        cli("sweep", spec_for(tmp_path, TWO, PLAIN, HEAVY, 0.01, None), "-o", tmp_path / "a")[0]
        == 0
    )
    table = fe.read_sweep(tmp_path / "a")
    assert table["doubling"].tolist() == (2 * table["t0"]).tolist()
    with pytest.raises(ValueError, match="name must be one word other than"):
        predictors.register(Doubling())


def test_a_fit_to_a_diverging_optimizer_is_never():
    problem, bold = Quadratic(*TWO), SGD(10.0)
    result = fe.compare(problem, PLAIN, bold, 0.01, methods="fit")
    losses = fe.loss_curve(problem, PLAIN, result.t0)
    assert result.predicted["fit"] == fe.NEVER
    assert fe.predict_steps(result.t0, PLAIN, bold, "fit", q=0.01, losses=losses) == fe.NEVER


def test_a_predictor_leaves_out_the_cells_to_which_it_does_not_apply():
    over = {"optimizer": [HEAVY, fe.Adam(0.1)]}
    for methods in (None, "curvature"):
        table = fe.sweep(Quadratic(0.5), q=0.01, over=over, reference=PLAIN, methods=methods)
        assert table["curvature"].isna().tolist() == [False, True]


def test_an_axis_keeps_its_name_against_a_default_predictor():
    table = fe.sweep(Quadratic, HEAVY, 0.01, over={"curvature": [0.1, 0.5]}, reference=PLAIN)
    assert table["curvature"].tolist() == [0.1, 0.5]
    assert "curvature_error" not in table


def test_a_folder_goes_on_with_the_defaults_that_it_began_with(cli, tmp_path):
    out = shutil.copytree(STORED / "sweep_format_1", tmp_path / "out")
    saved, spec = fe.read_sweep(out), tmp_path / "spec.toml"
    spec.write_text(json.loads((out / "sweep.json").read_text())["spec"])
    for _ in ("from format 1", "once converted"):
        assert "12 of 12 cells are done" in cli("sweep", spec, "-o", out)[2]
        pd.testing.assert_frame_equal(fe.read_sweep(out), saved)
    for chunk in (out / "chunks").iterdir():
        chunk.unlink()
    assert cli("sweep", spec, "-o", out)[0] == 0
    pd.testing.assert_frame_equal(fe.read_sweep(out), saved)
