"""Loss logs and spectra as other tools save them, and the commands that read them."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastequiv as fe

STEPS, LOSSES = [0, 500, 1000], [2.5, 1.25, 0.0625]
PLAIN_CSV = "step,loss\n0,2.5\n500,1.25\n1000,0.0625\n"
RECORDS = [{"step": step, "loss": loss} for step, loss in zip(STEPS, LOSSES, strict=True)]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.csv"):
        path = tmp_path / name
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif name.endswith(".json"):
            path.write_text(json.dumps(content))
        elif name.endswith(".npz"):
            np.savez(path, **content)
        else:
            np.save(path, content)
        return path

    return save


LOGS = {
    "tensorboard.csv": "Wall time,Step,Value\n1.7e9,0,2.5\n1.8e9,500,1.25\n1.9e9,1000,0.0625\n",
    "tensorboard.json": [[1.7e9, step, loss] for step, loss in zip(STEPS, LOSSES, strict=True)],
    "wandb.csv": '"trainer/global_step","a - _step","a - loss","a - loss__MIN","a - loss__MAX"\n'
    '"0","0","2.5","2","3"\n"500","1","1.25","1","2"\n"1000","2","0.0625","0","1"\n',
    "lightning.csv": "epoch,step,train_loss,val_acc\n0,0,2.5,\n0,500,1.25,\n0,500,,0.7\n"
    "1,1000,0.0625,\n",
    "records.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "table.npy": np.column_stack([STEPS, LOSSES]),
    "named.npz": {"steps": STEPS, "losses": LOSSES},
    "savetxt.txt": "# step loss\n0.0e+00 2.5e+00\n5.0e+02 1.25e+00\n1.0e+03 6.25e-02\n",
    "pandas.csv": ",step,loss\n0,0,2.5\n1,500,1.25\n2,1000,0.0625\n",
    "windows.csv": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n") + ",\r\n",
    "ansi.csv": PLAIN_CSV.replace("loss", "loss é").encode("cp1252"),
    "german.csv": "sep=;\nStep;Loss\n0;2,5\n500;1,25\n1.000;0,0625\n",
    "grouped.csv": PLAIN_CSV.replace("1000", '"1,000"'),
    "titled.csv": "My run,\nlr,0.1\n\n" + PLAIN_CSV + "Total,3.8125\n",
    "sorted.tsv": "step\tloss\n1000\t0.0625\n500\t1.25\n500\t1.25\n0\t2.5\n",
}


@pytest.mark.parametrize("name", LOGS)
def test_logs_with_steps(saved, name):
    log = fe.read_loss_log(saved(LOGS[name], name))
    assert (log.steps.tolist(), log.losses.tolist()) == (STEPS, LOSSES)


@pytest.mark.parametrize("every", [1, 50])
def test_trainer_state_holds_means_since_the_row_before(saved, every):
    problem, sgd = fe.Quadratic.log_spaced(5, 1e-3, 0.03), fe.SGD(0.1)
    means = fe.loss_curve(problem, sgd, 1999).reshape(-1, every).mean(axis=1)
    rows = [{"step": every * row, "loss": loss} for row, loss in enumerate(means, 1)]
    rows += [{"step": 2000, "eval_loss": 1}, {"step": 2000, "train_loss": 1}]
    log = fe.read_loss_log(saved({"log_history": rows}, "trainer_state.json"))
    forecast = fe.fit_loss_curve(log.losses, sgd, steps=log.steps).predict(sgd, target=0.5)
    assert forecast.steps == pytest.approx(
        fe.steps_to(problem, sgd, 0.5).sustained, abs=every // 25
    )


def test_a_workbook_is_named(saved):
    with pytest.raises(fe.InputError, match="workbook"):
        fe.read_loss_log(saved(b"\0\1", "run.xlsx"))


COLUMNS = {
    "column.txt": "2.5\n1.25\n\n0.0625\n",
    "line.txt": "2.5, 1.25, 0.0625",
    "list.txt": str(LOSSES),
    "commas.csv": "loss\n2,5\n1,25\n0,0625\n",
    "series.csv": ",0\n0,2.5\n1,1.25\n2,0.0625\n",
    "array.npy": np.float32(LOSSES),
    "keras.json": {"loss": LOSSES, "accuracy": [0.1, 0.5, 0.9]},
}


@pytest.mark.parametrize("name", COLUMNS)
def test_logs_without_steps(saved, name):
    log = fe.read_loss_log(saved(COLUMNS[name], name), every=500)
    assert (log.steps.tolist(), log.losses.tolist()) == (STEPS, LOSSES)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("step,box_loss,cls_loss\n0,2,3\n1,1,2\n", "any of 'box_loss', 'cls_loss'"),
        (PLAIN_CSV.encode("utf-16"), "UTF-16"),
        (PLAIN_CSV.replace("1.25", "#DIV/0!"), "line 3, column 'loss': '#DIV/0!'"),
        (PLAIN_CSV.replace(".", ","), "line 2 has 3 cells"),
        ("step;loss\n0;2,500\n1;1,250\n", "decimals or thousands"),
        ("2,5\n1,25\n", "decimal comma"),
        ("epoch,loss\n0,2.5\n1,1.5\n", "counts epochs"),
        ("batch,loss\n0,2.5\n10,1.5\n", "'batch' may count the steps"),
        ("step,loss\n", "no numbers"),
        ('{"log_history": [', "not valid JSON"),
    ],
)
def test_unclear_logs_name_the_cause(saved, content, cause):
    with pytest.raises(fe.InputError, match=rf"file\.csv: .*{cause}"):
        fe.read_loss_log(saved(content))


def test_a_chosen_column_and_a_changing_rate(saved):
    log = fe.read_loss_log(saved("n,a,b,lr\n5,2,4,0.1\n9,1,3,0.05\n"), "B", step_column="n")
    assert (log.steps.tolist(), log.losses.tolist()) == ([5, 9], [4, 3])
    assert "rate that changes" in log.notes[0]


NODES, WEIGHTS = [[2, 0.5], [3, -0.25]], [[0.25, 0.75], [0.5, 0.5]]
SPECTRA = {
    "pyhessian.npy": np.array([NODES, WEIGHTS], np.complex64),
    "pyhessian.json": [NODES, WEIGHTS],
    "named.npz": {"density_eigen": NODES, "density_weight": WEIGHTS},
    "unnamed.npz": {"arr_0": NODES, "arr_1": WEIGHTS},
    "named.json": {"eigenvalues": NODES, "weights": WEIGHTS, "model": "mlp"},
    "runs.csv": "run;Weight;Node\n0;0,25;2\n0;0,75;0,5\n1;0,5;3\n1;0,5;−0,25\n",
    "complex.csv": "node,weight\n(2+0j),(0.125+0j)\n(0.5+0j),(0.375+0j)\n(3-0j),(0.25+0j)\n"
    "(-0.25+0j),(0.25+0j)\n",
    "complex.txt": "".join(
        f" ({node:e}+{0:e}j)  ({weight:e}+{0:e}j)\n"
        for node, weight in ((2, 0.125), (0.5, 0.375), (3, 0.25), (-0.25, 0.25))
    ),
    "columns.txt": "2 0.125\n0.5 0.375\n3 0.25\n-0.25 0.25\n",
    "rows.npy": [np.ravel(NODES), np.ravel(WEIGHTS) / 2],
}


@pytest.mark.parametrize("name", SPECTRA)
def test_spectra_with_weights(saved, name):
    path = saved(SPECTRA[name], name)
    with pytest.raises(fe.InputError, match=r"1 of 4 eigenvalues are negative.* 25% of the weight"):
        fe.read_spectrum(path)
    curvature, weights = fe.read_spectrum(path, drop_negative=True)
    assert (curvature.tolist(), weights.tolist()) == ([2, 0.5, 3], [0.125, 0.375, 0.25])


GRID = np.linspace(0.05, 3, 60)
BELL = np.exp(-((GRID - 1) ** 2))
PAIRS = {
    "density": (GRID, BELL / BELL.sum() / 0.05),
    "bare density": (GRID, BELL),
    "density on whole numbers": (np.arange(2.0, 62), BELL),
    "probabilities": ([2.5, 0.5, 0.1], [0.2, 0.3, 0.5]),
    "whole eigenvalues": ([100, 10, 2], [0.2, 0.3, 0.5]),
    "counts": ([2.5, 0.5, 0.1], [3, 10, 200]),
    "even counts": ([2.5, 0.5, 0.1], [10, 20, 30]),
    "a trace of 1": ([0.7, 0.2, 0.1], [2.5, 3.5, 9.1]),
    "whole eigenvalues and counts": ([100, 10, 1], [1, 30, 500]),
    "anything": ([2.5, 0.5, 0.1], [0.3, 1.7, 4.1]),
}
LAYOUTS = {
    "arrays.npz": lambda a, b: {"arr_0": a, "arr_1": b},
    "rows.npy": lambda a, b: np.array([a, b]),
    "columns.npy": lambda a, b: np.column_stack([a, b]),
    "runs.npy": lambda a, b: np.array([[a], [b]]),
    "columns.txt": lambda a, b: "".join(f"{x:.17e} {y:.17e}\n" for x, y in zip(a, b, strict=True)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", PAIRS)
@pytest.mark.parametrize("order", [1, -1])
def test_a_pair_without_names_is_never_swapped(saved, layout, kind, order):
    nodes, weights = PAIRS[kind]
    could_be_either = kind in ("density on whole numbers", "even counts", "anything")
    could_be_either |= kind == "whole eigenvalues and counts"
    if order == -1 and (kind == "a trace of 1" or (could_be_either and layout != "arrays.npz")):
        nodes, weights, order = weights, nodes, 1  # for all that one can tell
    try:
        found = fe.read_spectrum(saved(LAYOUTS[layout](*(nodes, weights)[::order]), layout))
    except fe.InputError as error:
        found = "does not say which" in str(error)
    is_clear = kind == "density" or (order == 1 and kind in ("probabilities", "whole eigenvalues"))
    is_clear |= could_be_either and layout.startswith(("columns", "runs"))
    if is_clear or found is not True:
        np.testing.assert_allclose(found, (nodes, weights))


def test_whole_numbers_alone_do_not_make_an_array_the_weights(saved):
    with pytest.raises(fe.InputError, match="does not say which"):
        fe.read_spectrum(saved({"arr_0": [0.9, 0.4, 0.05], "arr_1": [1, 10, 100]}, "density.npz"))


@pytest.mark.parametrize("text", ["2\n0.5\n", "2, 0.5", ",eigenvalue\n0,2\n1,0.5\n", "[2, 0.5]"])
def test_plain_spectra(saved, text):
    curvature, weights = fe.read_spectrum(saved(text))
    assert (curvature.tolist(), weights) == ([2, 0.5], None)


@pytest.mark.parametrize("text", ["eigenvalue,tau\n2,0.5\n1,0.5\n", "1 2.5\n2 0.5\n3 0.1\n"])
def test_a_column_that_may_be_weights_is_not_guessed_at(saved, text):
    with pytest.raises(fe.InputError, match="'weights'"):
        fe.read_spectrum(saved(text))


@pytest.mark.parametrize("read", [fe.read_spectrum, fe.read_loss_log])
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("objects.npy", np.array([{}], object), "pickle"),
        ("objects.npz", {"values": np.array([{}], object)}, "pickle"),
        ("tensor.pt", b"PK", "pickle"),
        ("cut.npz", b"PK\x03\x04", "not a readable"),
        ("cube.npy", np.ones((3, 3, 3)), "shape"),
    ],
)
def test_unreadable_arrays(saved, read, name, content, cause):
    with pytest.raises(fe.InputError, match=cause):
        read(saved(content, name))


PIECES = [*'\n\n\n,,;\t "#[]{}:.-', "0", "1", "2.5", "1,000", "e9", "nan", "step", "loss", "weight"]
json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.just("x"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["step", "loss", "weights", "log_history", "1"]), inner)
    ),
    max_leaves=8,
)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES)).map("".join) | json_values.map(json.dumps))
def test_any_text_gives_finite_numbers_or_one_line(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text)
    for read in (lambda: fe.read_loss_log(path).losses, lambda: fe.read_spectrum(path)[0]):
        try:
            outcome = np.isfinite(read()).all()
        except fe.InputError as error:
            outcome = "\n" not in str(error)
        assert outcome


HEAVY = "--lr", 0.1, "--momentum", 0.9
FIT = "--reference-lr", 0.1, *HEAVY


def test_the_fit_command(saved, tmp_path, cli):
    problem = fe.Quadratic.from_shares([0.001, 0.5], [0.02, 0.98])
    log, plot = saved(fe.loss_curve(problem, fe.SGD(0.1), 4000), "log.npy"), tmp_path / "fit.png"
    status, text, _ = cli("fit", log, *FIT, "--q", 0.01, "--json", "--plot", plot)
    assert (status, json.loads(text)["t0"], json.loads(text)["steps"]) == (0, 3466, 353)
    assert plot.read_bytes().startswith(b"\x89PNG")
    status, text, _ = cli("fit", log, *FIT, "--q", 0.001, "--report", tmp_path / "fit.html")
    assert (status, "beyond what the log shows" in text) == (0, True)


def test_the_fit_command_draws_a_plot_by_default(saved, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = saved(PLAIN_CSV, "run.csv")
    for option in ("--no-plot", "--json"):
        assert cli("fit", log, *FIT, option)[0] == 0
    assert not list(tmp_path.glob("*.png"))
    assert "run-fit.png" in cli("fit", log, *FIT)[1]
    assert (tmp_path / "run-fit.png").read_bytes().startswith(b"\x89PNG")
    status, _, error = cli("fit", log, *FIT, "--floor", "auto")
    assert (status, "neither a loss nor" in error) == (2, True)


def test_a_spectrum_file_on_the_command_line(saved, cli):
    arguments = "steps", *HEAVY, "--spectrum", saved("0.5\n-0.1\n"), "--q", 0.01, "--json"
    status, _, text = cli(*arguments)
    assert (status, "--drop-negative" in text) == (2, True)
    assert json.loads(cli(*arguments, "--drop-negative")[1])["sustained"] == 44
