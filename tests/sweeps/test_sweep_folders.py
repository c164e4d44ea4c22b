"""`fastequiv sweep`: specs, saved work, clusters and the report."""

import errno
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastequiv as fe
from fastequiv.sweeps import cluster, folder, pace, pieces
from fastequiv.sweeps.spec import Spec

STORED = Path(__file__).parents[1] / "stored"

SMALL = """\
q = 0.01
optimizer = "SGD(lr=0.1)"
reference = "same_lr"

[problem]
family = "two_directions"

[over]
momentum = [0, 0.5, 0.9]
alpha = { from = 0.001, to = 0.5, count = 4, log = true }
"""

# Many short chunks, with a gate that holds the run partway until the test opens it.
GATED = """\
q = 0.01
optimizer = "Adam"
[problem]
family = "gate.py:problem"
[over]
stage = [1, 2, 3]
lr = { from = 0.01, to = 0.1, count = 600 }
"""
GATE = """\
import multiprocessing, os, pathlib, time
import fastequiv as fe
folder = pathlib.Path(__file__).parent
def problem(stage):
    if stage == 3 and (any(folder.glob("out/chunks/*.npy")) or multiprocessing.parent_process()):
        (folder / f"waiting-{os.getpid()}").touch()
        while not (folder / "open").exists():
            time.sleep(0.01)
    return fe.Quadratic.power_law(40, x0=stage)
"""


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_spec(text, *more, out="out", report=False):
        Path("spec.toml").write_bytes(text.encode())
        with monkeypatch.context() as patch:
            if not report:
                patch.setattr("fastequiv.cli.output.write_report", lambda *_: None)
            return cli("sweep", "spec.toml", "-o", out, *more)

    return run_spec


def test_the_example_runs_and_gives_a_self_contained_page(run, cli):
    assert run(cli("sweep", "--example")[1], report=True)[0] == 0
    page = Path("out/report.html").read_text()
    assert page.index("Conclusion") < page.index("Maps") < page.index("The worst cases")
    assert set(re.findall(r'(?:src|href)="(.{10})', page)) == {"data:image"}
    assert len(page) < 2_000_000
    assert len(pd.read_csv("out/results.csv")) == 90_000


@pytest.mark.parametrize(
    "text",
    [
        SMALL.replace('reference = "same_lr"', ""),
        SMALL.replace("lr=0.1", "lr=1000"),
        SMALL.split("[over]")[0] + '[over]\noptimizer = ["adam", "SGD(1, 0.5)"]\nq = [0.1, 0.2]',
        SMALL.split("[over]")[0]
        + "[[points]]\nlr = 0.1\nalpha = 0.1\n[[points]]\nlr = 1\nalpha = 0.3",
    ],
    ids=["no reference", "nothing reached", "optimizers", "points"],
)
def test_unusual_sweeps_get_a_report(run, text):
    assert run(text, report=True)[0] == 0
    assert "data:image" in Path("out/report.html").read_text()


def test_the_folder_holds_the_table_of_the_python_call(run):
    assert run("\ufeff" + SMALL.replace("\n", "\r\n"))[0] == 0
    stored = fe.read_sweep("out")
    over = {"momentum": [0, 0.5, 0.9], "alpha": stored["alpha"].unique()}
    table = fe.sweep(fe.families.two_directions, fe.SGD(0.1), 0.01, over=over, reference="same_lr")
    pd.testing.assert_frame_equal(stored, table, check_exact=True)
    assert stored.attrs == table.attrs
    manifest = json.loads(Path("out/sweep.json").read_text())
    assert (manifest["format"], manifest["spec"]) == (2, SMALL)
    assert manifest["versions"][0]["fastequiv"] == fe.__version__


def test_a_folder_of_format_1_opens_and_resumes(run):
    shutil.copytree(STORED / "sweep_format_1", "out")
    stored = fe.read_sweep("out")
    assert stored["sustained"].tolist()[-2:] == [921, 1947]
    status, _, err = run(SMALL)
    assert (status, err) == (0, "12 of 12 cells are done already.\n")
    pd.testing.assert_frame_equal(fe.read_sweep("out"), stored)


def test_python_resumes_format_1_if_it_asks_the_same(run):
    shutil.copytree(STORED / "sweep_format_1", "out")
    stored = fe.read_sweep("out")
    over = {"momentum": [0, 0.5, 0.9], "alpha": stored["alpha"].unique()}
    ask = partial(fe.sweep, fe.families.two_directions, fe.SGD(0.1), over=over, reference="same_lr")
    with pytest.raises(fe.InputError, match="another spec"):
        ask(q=0.02, folder="out")
    pd.testing.assert_frame_equal(ask(q=0.01, folder="out"), stored)
    assert "12 of 12" in run(SMALL)[2]


def contents(path):
    return {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("exponent", "said"), [("1", "16 of 20 cells are done already.\n"), ("1.5", "")]
)
def test_an_unfinished_folder_of_format_1_resumes_unless_its_data_changed(run, exponent, said):
    shutil.copytree(STORED / "sweep_format_1_unfinished", ".", dirs_exist_ok=True)
    spec = Path("spec.toml").read_text()
    Path("exponent.txt").write_text(exponent)
    assert run(spec)[::2] == (0, said)
    run(spec, out="fresh")
    assert Path("out/results.csv").read_bytes() == Path("fresh/results.csv").read_bytes()


def test_a_family_whose_data_changed_never_gets_the_old_rows(run):
    Path("mine.py").write_text(
        "import fastequiv as fe, numpy as np\n"
        "def f(row): return fe.Quadratic(np.loadtxt('data.txt')[row])"
    )
    spec = 'q = 0.1\n[problem]\nfamily = "mine.py:f"\n[over]\nrow = [0, 1, 2, 3]\nlr = [0.1, 0.2]'
    np.savetxt("data.txt", [1, 2, 3, 4])
    assert run(spec)[0] == 0
    assert run(spec)[::2] == (0, "8 of 8 cells are done already.\n")
    before = contents("out")
    np.savetxt("data.txt", [1, 2, 3.000001, 4])
    status, _, err = run(spec)
    assert (status, "{'row': 2}" in err) == (2, True)
    assert contents("out") == before
    shutil.rmtree("out/chunks")
    np.savetxt("data.txt", [5, 5, 5, 5])
    assert run(spec)[::2] == (0, "")
    assert fe.read_sweep("out")["first"].tolist() == [2, 1] * 4


def test_a_family_without_a_seed_is_refused_the_second_time(tmp_path):
    draws = np.random.default_rng(0)
    ask = partial(fe.sweep, lambda trial: fe.Quadratic(draws.random(3)), fe.SGD(0.1), 0.1)
    ask(over={"trial": [1, 2]}, folder=tmp_path)
    with pytest.raises(fe.InputError, match="has no seed"):
        ask(over={"trial": [1, 2]}, folder=tmp_path)


def test_python_resumes_without_computing_anything_twice(tmp_path, monkeypatch):
    over = {"alpha": np.linspace(0.1, 0.9, 50), "lr": np.linspace(0.1, 1, 50)}
    ask = partial(fe.sweep, fe.families.two_directions, fe.SGD(), 0.1, over=over)
    expected, compute, computed = ask(), pieces.compute_chunk, []

    def interrupted_once(job, begin, end):
        if len(computed) == 2:
            computed.append(0)
            raise KeyboardInterrupt
        computed.append(end - begin)
        return compute(job, begin, end)

    monkeypatch.setattr(pieces, "compute_chunk", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        ask(folder=tmp_path)
    for table in (ask(folder=tmp_path), ask(folder=str(tmp_path)), fe.read_sweep(tmp_path)):
        pd.testing.assert_frame_equal(table, expected, check_exact=True)
    assert sum(computed) == len(expected)


def scaled_rule(factor):
    def scale(g):
        return factor * g

    @fe.rule
    def Scaled(x, g, *, lr=0.1):
        return -lr * scale(g)

    return Scaled()


class Settings:
    def __init__(self, drop):
        self.drop = drop

    def schedule(self):
        return lambda update: 1.0 if update < self.drop else 0.5


def scheduled(schedule):
    return fe.SGD(schedule=schedule)


@pytest.mark.parametrize(
    ("argument", "make", "old", "new", "cause"),
    [
        ("problem", lambda x0: fe.Quadratic(1, x0), 1, 2, "the problem"),
        ("problem", lambda fast: partial(fe.families.log_spaced, fast=fast), 1, 2, "the problem"),
        ("optimizer", lambda eps: fe.Adam(eps=eps), 1e-8, 1e-9, "the optimizer"),
        ("optimizer", scaled_rule, 1.0, 2.0, "the optimizer"),
        ("optimizer", lambda last: scheduled([1] * 9 + [last]), 1, 0.5, "the optimizer"),
        ("optimizer", lambda drop: scheduled(Settings(drop).schedule()), 7, 8, "the optimizer"),
        ("over", lambda level: {"schedule": [lambda update: level]}, 1, 0.5, "the axis schedule"),
        ("over", lambda lr: [{"lr": lr}, {"lr": 0.3}], 0.1, 0.2, "the axis lr"),
        ("reference", fe.SGD, 0.1, 0.2, "the reference"),
        ("max_steps", int, 100, 200, "max_steps"),
        ("q", float, 0.1, 0.2, "q"),
    ],
)
def test_a_folder_belongs_to_one_question(tmp_path, argument, make, old, new, cause):
    question = {"problem": fe.Quadratic(1), "optimizer": fe.SGD(), "q": 0.1, "max_steps": 100}
    ask = partial(fe.sweep, **question, over={"lr": [0.1, 0.2]}, folder=tmp_path)
    first, second = make(old), make(old)
    assert ask(**{argument: first})["first"].equals(ask(**{argument: second})["first"])
    with pytest.raises(fe.InputError, match=f"{cause} has changed"):
        ask(**{argument: make(new)})


@pytest.mark.parametrize(
    ("old", "new"), [("reached", "Reached"), (",", ";"), ("momentum,alpha", "alpha,momentum")]
)
def test_an_edited_table_is_refused_and_can_be_restored(run, old, new):
    run(SMALL)
    table, results = fe.read_sweep("out"), Path("out/results.csv")
    results.write_text(results.read_text().replace(old, new))
    with pytest.raises(fe.InputError, match="no longer as the sweep wrote it"):
        fe.read_sweep("out")
    run(SMALL)
    pd.testing.assert_frame_equal(fe.read_sweep("out"), table)


def test_users_text_stays_text(run):
    Path("mine.py").write_text(
        "import fastequiv as fe\ndef f(tag):\n return fe.Quadratic(1 + len(tag))"
    )
    tags = ["=1+1", "<script>$\\x$", 'a,"b"', "NA", ""]
    text = (
        f'title = "<b>"\nq = 0.1\n[problem]\nfamily = "mine.py:f"\n[over]\ntag = {json.dumps(tags)}'
    )
    assert run(text, report=True)[0] == 0
    assert "\n'=1+1," in Path("out/results.csv").read_text()
    assert not re.search("<script>|<b>", Path("out/report.html").read_text())
    assert fe.read_sweep("out")["tag"].tolist() == tags


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("reference =", "referense =", "line 3.*did you mean reference"),
        ("momentum =", "momentun =", "line 9.*did you mean momentum"),
        ("0.5, 0.9]", "0.5, 1.9]", "line 9.*momentum.*1.9"),
        ("q = 0.01", "q = 7", "line 1.*q"),
        ("lr=0.1", "lr=0.1, momentum=2", "line 2.*momentum"),
        ("two_directions", "two_direction", "line 6.*did you mean two_directions"),
        ('family = "two_directions"', 'family = "two_directions"\nslwo = 1', "line 7.*slow"),
        ('family = "two_directions"', "curvature = [1, -1]", "line 6.*curvature"),
        ('family = "two_directions"', 'family = "two_directions"\nmax_steps = 5', "at the top"),
        ("count =", "cont =", "line 10.*did you mean count"),
        ("from = 0.001", "from = 0", "line 10.*from"),
        ("count = 4", "count = 40_000_000", "120,000,000"),
        ("q = 0.01", "q = 0,01", "TOML.*line 1"),
        ("q = 0.01", "format = 2", "format"),
    ],
)
def test_a_bad_spec_is_refused_with_its_place_before_any_work(run, old, new, words):
    status, _, err = run(SMALL.replace(old, new))
    assert (status, err.count("\n")) == (2, 1)
    assert re.search(words, err), err
    assert not Path("out").exists()


def test_other_results_are_never_touched(run):
    run(SMALL)
    before = Path("out/results.csv").read_bytes()
    assert "another spec" in run(SMALL.replace("0.9]", "0.8]"))[2]
    with folder.claimed(Path("out"), Spec(Path(_written(SMALL))).job):
        assert "another sweep is running" in run(SMALL)[2]
    assert run("# only a comment differs\n" + SMALL)[0] == 0
    assert Path("out/results.csv").read_bytes() == before
    assert "not a sweep's folder" in run(SMALL, out=".")[2]


def _written(text):
    Path("spec.toml").write_text(text)
    return "spec.toml"


def wait_for(pattern):
    deadline = time.monotonic() + 120
    while not (found := list(Path().glob(pattern))):
        assert time.monotonic() < deadline, f"no {pattern}"
        time.sleep(0.02)
    return found[0]


@pytest.fixture
def gated(run):
    """The results of the gated spec, from a run that nothing disturbed."""
    Path("gate.py").write_text(GATE)
    assert run(GATED, out="calm")[0] == 0
    return Path("calm/results.csv").read_bytes()


def started(*more):
    return subprocess.Popen(
        [sys.executable, "-m", "fastequiv", "sweep", "spec.toml", "-o", "out", *more]
    )


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_carries_on(run, gated, blow):
    with started() as process:
        try:
            wait_for("waiting-*")
        finally:
            process.send_signal(blow)
    assert process.returncode in (130, -signal.SIGKILL)
    Path("open").touch()
    next(Path("out/chunks").glob("*.npy")).write_bytes(b"damaged")
    status, _, err = run(GATED)
    assert (status, "done already" in err) == (0, True)
    assert Path("out/results.csv").read_bytes() == gated
    Path("gate.py").write_text(GATE.replace("40", "41"))
    assert "other problems" in run(GATED)[2]


def test_a_full_disk_loses_nothing(run, gated, monkeypatch):
    Path("open").touch()
    room = iter(range(3))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in run(GATED)[2]
    assert "done already" in run(GATED)[2]
    assert Path("out/results.csv").read_bytes() == gated


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**options) as cluster, cluster.get_client() as client:
        yield client


def test_a_cluster_gives_the_same_table(client):
    @fe.rule
    def Halved(x, g, *, lr=0.1):
        return -lr * g / 2

    over = {"optimizer": [fe.SGD(momentum=0.9), fe.Adam(), Halved()], "lr": np.linspace(0.1, 1, 40)}
    question = {
        "problem": fe.Quadratic.power_law(5000),
        "q": 0.3,
        "over": over,
        "reference": "same_lr",
    }
    pd.testing.assert_frame_equal(fe.sweep(**question, cluster=client), fe.sweep(**question))


def test_a_cluster_gives_up_pieces_that_overrun_and_loses_no_cell(client, tmp_path, monkeypatch):
    over = {"lr": np.r_[np.linspace(0.5, 1, 300), np.geomspace(1e-5, 1e-4, 200)]}
    ask = partial(fe.sweep, fe.Quadratic([0.1, 1]), fe.Adagrad(), 0.01, over=over)
    ask = partial(ask, max_steps=10**6, sustained=False)
    expected, collect, attempts = ask(), cluster.RemoteWorkers.collect, []

    def watched(workers):
        ended = collect(workers)
        attempts.extend(ended)
        return ended

    monkeypatch.setattr(cluster.RemoteWorkers, "collect", watched)
    monkeypatch.setattr(pace, "PATIENCE", 0)
    pd.testing.assert_frame_equal(ask(cluster=client, folder=tmp_path), expected)
    finished = sum(attempt.records is not None for attempt in attempts)
    assert len(attempts) > finished == len(list(tmp_path.glob("chunks/*")))


def test_each_worker_gets_the_problem_once_and_keeps_to_one_thread(client, tmp_path):
    class Family:
        """Leaves a line for each copy that a worker unpacks, and for each use there."""

        def __init__(self):
            self.home = os.getpid()

        def log(self, line):
            if os.getpid() != self.home:
                with (tmp_path / f"log-{os.getpid()}").open("a") as file:
                    print(line, file=file)

        def __setstate__(self, state):
            self.__dict__.update(state)
            self.log("copy")

        def __call__(self, size):
            self.log(f"threads {fe.get_threads()}")
            return fe.Quadratic.power_law(size)

    over = {"size": range(1000, 1010), "lr": np.linspace(0.1, 1, 1300)}
    fe.sweep(Family(), fe.SGD(), 0.1, over=over, cluster=client)
    logs = [path.read_text().splitlines() for path in tmp_path.glob("log-*")]
    # Dask may move the task that holds the problem, after its first worker has unpacked it.
    assert sorted(lines.count("copy") for lines in logs) in ([1], [1, 1], [1, 2])
    assert {line for lines in logs for line in lines} == {"copy", "threads 1"}


def test_a_worker_killed_mid_sweep_costs_nothing(client, gated):
    command = [
        "sweep",
        str(Path("spec.toml").resolve()),
        "-o",
        "out",
        "--cluster",
        client.scheduler.address,
    ]
    with subprocess.Popen([sys.executable, "-m", "fastequiv", *command]) as process:
        try:
            victim = int(wait_for("waiting-*").name.partition("-")[2])
            assert victim in client.run(os.getpid).values()
            os.kill(victim, signal.SIGKILL)
        finally:
            Path("open").touch()
    assert process.returncode == 0
    assert Path("out/results.csv").read_bytes() == gated


def test_plots_take_and_return_axes(cli, tmp_path):
    from matplotlib.figure import Figure

    problem, pair = fe.Quadratic(0.001), [fe.SGD(0.1), fe.SGD(0.1, 0.9)]
    ax = Figure().add_subplot()
    assert fe.plots.loss_against_time(problem, pair, [20_000, 2009], ax=ax) is ax
    ends = [line.get_xydata()[-1] for line in ax.lines]
    np.testing.assert_allclose(*ends, rtol=0.05)
    line = "compare --power-law 100 --optimizer adagrad --lr 0.1 --q 0.1"
    paths = tmp_path / "plot.png", tmp_path / "page.html"
    assert cli(*line.split(), "--plot", paths[0], "--report", paths[1])[0] == 0
    assert paths[0].read_bytes().startswith(b"\x89PNG")
    assert paths[1].read_text().count("<img") == 2
