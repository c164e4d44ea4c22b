"""The logic of the benchmark tools. Clocks are simulated: nothing here depends on a real timing."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import click
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fastequiv as fe

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))

from bench.peers import closed_form, textbook  # noqa: E402
from bench.tools import builds, compare, history, page, records, table  # noqa: E402
from bench.tools.measuring import Measure, Peer, checked_error  # noqa: E402
from bench.tools.memory import Memory  # noqa: E402
from bench.tools.ratios import LEAST_PAIRS, Ratio  # noqa: E402

Failed, Skipped = pytest.fail.Exception, pytest.skip.Exception


@given(st.lists(st.floats(0.1, 10), min_size=LEAST_PAIRS, max_size=200))
def test_the_interval_is_the_sign_tests(ratios):
    found = Ratio.of([(1.0, ratio) for ratio in ratios])
    assert (found.low, found.high) == stats.quantile_test(ratios).confidence_interval(0.99)
    assert found.low <= found.median <= found.high


def test_too_few_pairs_decide_nothing():
    assert Ratio.of([(1, 2)] * (LEAST_PAIRS - 1)).verdict(0.1) == "unclear"
    assert Ratio.of([(1, 2)] * LEAST_PAIRS).verdict(0.1) == "SLOWER"


@pytest.mark.parametrize(
    ("slowdown", "verdict"), [(1.2, "SLOWER"), (1.0, "same"), (1.02, "same"), (0.8, "faster")]
)
def test_verdicts_on_a_machine_that_swings(monkeypatch, slowdown, verdict):
    random, machine = np.random.default_rng(0), SimpleNamespace(now=0.0)
    monkeypatch.setattr(compare, "time", SimpleNamespace(monotonic=lambda: machine.now))

    def side(cost, calls):
        swing = 1 + int(machine.now / 0.3) % 2
        stall = 5 if random.random() < 0.05 else 1
        seconds = cost * swing * stall * random.lognormal(0, 0.03)
        machine.now += calls * seconds
        return seconds

    for _ in range(20):
        pairs = compare.interleave(partial(side, 0.003), partial(side, 0.003 * slowdown), 0.5, 0.1)
        assert Ratio.of(pairs).verdict(0.1) == verdict


PROBES = """
import os

def test_works(measure):
    measure("", lambda: 1, expected=1)

def test_new_feature(measure):
    measure("", lambda: int(os.environ["SIDE"] == "new"), expected=1)

def test_broken(measure):
    measure("", lambda: int(os.environ["SIDE"] == "old"), expected=1)

def test_breaks_later(measure):
    answers = iter([1] * (10**7 if os.environ["SIDE"] == "old" else 2))
    measure("", lambda: next(answers), expected=1)
"""


def test_compare_tells_failures_apart(tmp_path, monkeypatch):
    pytest.importorskip("pytest_benchmark")
    shutil.copytree(ROOT / "bench", tmp_path / "bench")
    (tmp_path / "bench" / "test_probes.py").write_text(PROBES)
    monkeypatch.setattr(compare, "ROOT", tmp_path)
    monkeypatch.setattr(compare, "built", lambda _: Path(fe.__file__).parents[1])
    monkeypatch.setattr(compare, "_SECONDS_A_SAMPLE", 1e-9)
    sides = (builds.Version(variables={"SIDE": side}) for side in ("old", "new"))
    found = compare.compare(*sides, ["bench/test_probes.py"], seconds=0, threshold=1e9)
    verdicts = [one.verdict(1e9) for one in found.values()]
    assert verdicts == ["same", "not compared", "FAILED", "FAILED"]
    assert "broken, new: " in (text := compare.findings_table("", found, 1e9).text())
    assert "is wrong by 1" in text


def test_exports_read_the_checkout_and_fingerprints_follow_the_sources(tmp_path):
    root = tmp_path / "checkout"
    (root / "csrc").mkdir(parents=True)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"

    def git(*words):
        subprocess.run(["git", *identity, *words], cwd=root, check=True, capture_output=True)

    def files(folder):
        found = (path for path in folder.rglob("*") if path.is_file())
        return {str(path.relative_to(folder)): path.read_bytes() for path in found}

    for name, text in {"csrc/a.c": "1", "csrc/gone.c": "", ".gitignore": "*.so"}.items():
        (root / name).write_text(text)
    git("init")
    git("add", ".")
    git("commit", "--no-gpg-sign", "-m", "Start")
    (root / "csrc/gone.c").unlink()
    for name in ("csrc/a.c", "csrc/né w.c", "stale.so"):
        (root / name).write_text("2")
    before, old, new = files(root), tmp_path / "old", tmp_path / "new"
    for revision, folder in (("HEAD", old), (None, new)):
        folder.mkdir()
        builds.export(revision, folder, root)
    assert files(root) == before
    assert files(old) == {"csrc/a.c": b"1", "csrc/gone.c": b"", ".gitignore": b"*.so"}
    assert files(new) == {"csrc/a.c": b"2", "csrc/né w.c": b"2", ".gitignore": b"*.so"}
    with pytest.raises(click.ClickException, match="nowhere"):
        builds.export("nowhere", old, root)

    plain, flagged = builds.Version(), builds.Version(variables={"CFLAGS": "-O1"})
    key = builds.fingerprint(new, plain)
    assert key not in (builds.fingerprint(old, plain), builds.fingerprint(new, flagged))
    (new / "README.md").write_text("Prose needs no new build.")
    assert builds.fingerprint(new, plain) == key


@pytest.mark.parametrize("answer", [[1, 2.1], [1, np.nan], [1, None], [1], [[1, 2]]])
def test_a_wrong_answer_fails(answer):
    with pytest.raises(Failed):
        checked_error("it", answer, [1, 2], 0.01)


class Untimed:
    disabled = True

    def __init__(self):
        self.extra_info = {}

    def __call__(self, function):
        return function()


def test_peers_are_checked_or_skipped():
    def run(peer, with_peers=True):
        return Measure(Untimed(), with_peers)("", lambda: 1, expected=1, peers=[peer])

    absent = Peer("absent", lambda: __import__("a_package_that_is_absent"))
    assert run(Peer("right", lambda: lambda: 1)) == run(absent, with_peers=False) == 1
    with pytest.raises(Failed, match="other is wrong"):
        run(Peer("other", lambda: lambda: 2))
    with pytest.raises(Skipped, match="extra `peers`"):
        run(absent)


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_memory_sees_a_peak_that_was_freed():
    fill = partial(np.ones, 10**7)
    assert Memory(9, coordinates=10**7).checked(fill)["bytes"] == pytest.approx(8, rel=0.05)
    with pytest.raises(Failed, match="peak memory"):
        Memory(7, coordinates=10**7).checked(fill)


def row(seconds=1.0, **peer_seconds):
    peers = {
        name: {"seconds": taken, "scaled": False, "error": 1e-9, "target": 10}
        for name, taken in peer_seconds.items()
    }
    given = {"title": "a|b", "seconds": seconds, "error": 0, "work": None, "within": None}
    return given | {"peers": peers, "about": "Heading\n\nText.\n"}


def test_a_target_holds_against_the_faster_peer():
    assert table.targets(row(optax=10, torch=50)) == {"10x": True}
    assert table.targets(row(optax=9.9, torch=50)) == {"10x": False}
    assert table.targets(row(11) | {"within": 10}) == {"10 s": False}
    assert table.markdown(table.rows_table("", [row(0.5, optax=2)])).splitlines()[::2] == [
        "| Work | Time | Error | optax | Target |",
        r"| a\|b | 500 ms | 0 | 4x (2 s, 1e-9) | 10x MISSED |",
    ]


def saved_run(day=1, node="host", groups=("a",), seconds=1.0, **changes):
    machine = {"format": 1, "processor": "P", "system": "S", "instruction_set": "avx2"}
    machine |= {"threads": 2, "cores": 2, "versions": {"numba": "0.61"}, **changes}
    benchmarks = [
        {"group": group, "fullname": f"bench/test_{group}.py::test_x", "stats": {"min": seconds}}
        | {"extra_info": row(seconds)}
        for group in groups
    ]
    return {
        "datetime": f"2025-01-{day:02}T00:00:00+00:00",
        "machine_info": {"node": node, "fastequiv": machine},
        "commit_info": {"id": f"{day:07}", "dirty": False},
        "benchmarks": benchmarks,
    }


def test_rerunning_a_group_keeps_the_others():
    empty = "Before\n\n<!-- end of groups -->\nAfter\n"
    first = page.updated(empty, saved_run(groups="bac", seconds=7), "abc")
    assert page.updated(first, saved_run(groups="bac", seconds=7), "abc") == first
    second = page.updated(first, saved_run(groups="a", seconds=3, processor="Q"), "ab")
    before, b, a = second.split("<!-- group: ")
    assert (before, b) == tuple(first.split("<!-- group: ")[:2])
    assert all(part in a for part in ("## Heading", "| 3 s |", "on Q,", "numba 0.61"))
    assert a.endswith("<!-- end of groups -->\nAfter\n")


def test_history_never_joins_machines():
    others = [{"node": "b"}, {"processor": "Q"}, {"instruction_set": "avx512"}, {"threads": 1}]
    upgraded = saved_run(9, seconds=2, versions={"numba": "0.62"})
    panels = history.series([upgraded, saved_run(1), *(saved_run(5, **one) for one in others)])
    [ax] = history.draw(panels).axes
    assert [list(line.get_ydata()) for line in ax.lines] == [[1, 2], [1], [1], [1], [1]]


def test_a_record_without_a_version_is_read_as_the_first(tmp_path):
    run = saved_run()
    del run["machine_info"]["fastequiv"]["format"]
    (tmp_path / "run.json").write_text(json.dumps(run))
    assert records.read_run(tmp_path / "run.json") == run


@pytest.mark.parametrize("text", ["{", "[]", json.dumps(saved_run(format=2))])
def test_foreign_records_are_refused_by_name(tmp_path, text):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(click.ClickException, match=r"run\.json"):
        records.read_run(tmp_path / "run.json")


@pytest.mark.parametrize("form", [closed_form.complex_powers, closed_form.real_exponentials])
def test_closed_forms_agree_with_stepping(form):
    curvature = np.geomspace(1e-4, 1, 30)
    stepped = textbook.numpy_curve(fe.SGD(lr=0.1, momentum=0.9), curvature, 1000).astype(float)
    ratio = form(curvature, curvature / curvature.sum(), 0.1, 0.9)
    np.testing.assert_allclose([ratio(t) for t in range(1001)], stepped, rtol=1e-10)


def test_info_reports_the_settings_in_use(cli, threads, instruction_set):
    found = json.loads(cli("info", "--json")[1])
    assert (found["threads"], found["instruction_set"]) == (threads, instruction_set)
    assert found["versions"]["numpy"] == np.__version__
    status, text, _ = cli("info")
    assert (status, text.split()[:2]) == (0, ["fastequiv", fe.__version__])
