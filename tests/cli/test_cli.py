import json
import subprocess
import sys

import click
import pytest

import fastequiv as fe
from fastequiv.cli import COMMANDS, options
from fastequiv.optimizers.notation import parse_optimizer

TWO = "--curvature 0.001,0.5 --share 0.02,0.98 --lr 0.1 --momentum 0.9 --q 0.01"


@pytest.fixture
def as_json(cli):
    def run(line):
        status, out, _ = cli(*line.split(), "--json")
        assert status == 0
        return json.loads(out)

    return run


def test_compare(as_json, cli):
    result = as_json(f"compare {TWO}")
    assert (result["t0"], result["observed"], result["endpoint"]) == (3466, 353, "sustained")
    assert (result["predicted"]["steady"], result["verdict"]["startup"]) == (347, "holds")
    assert "3,466" in cli("compare", *TWO.split())[1]


@pytest.mark.parametrize("optimizer", ["SGD(0.1,0.9)", "adam(lr=0.1)"])
def test_compare_on_a_large_spectrum(as_json, optimizer):
    result = as_json(f"compare --power-law 1e5 --optimizer {optimizer} --q 0.01")
    expected = fe.compare(
        fe.Quadratic.power_law(10**5), fe.SGD(0.1), parse_optimizer(optimizer), 0.01
    )
    assert (result["t0"], result["observed"]) == (expected.t0, expected.observed)


def test_steps_for_several_targets(as_json):
    results = as_json("steps --curvature 0.5 --lr 0.1 --momentum 0.9 --q 0.01,0.9")
    assert [(r["first"], r["sustained"]) for r in results] == [(7, 44), (2, 2)]


def test_steps_with_noise(as_json):
    line = "steps --power-law 1e4 --noise curvature --batch-size 4096 --lr 1 --target 0.01"
    assert as_json(line)["first"] == 13_611


def test_predict(as_json):
    predicted = as_json("predict --t0 1000000000000001 --lr 0.1 --momentum 0.9")["predicted"]
    assert predicted["steady"] == 10**14 + 1
    bounded = as_json("predict --t0 1e9 --optimizer adamw --lr 0.1 --grad 1")["predicted"]
    assert (bounded["steady"], bounded["startup"]) == (None, "never")


def test_a_rule_from_a_file(as_json, tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("import fastequiv\n@fastequiv.rule\ndef Plain(x, g, *, lr=1):\n return -lr*g")
    assert as_json(f"steps --curvature 1 --optimizer {path}:Plain --lr 0.1 --q 0.5")["first"] == 4


def test_the_study_reproduces_every_condition(as_json):
    study = as_json("study momentum")["momentum"]
    assert len(study["conditions"]) == 2 * 28
    for row in study["conditions"]:
        assert {name: row[name] for name in row["reference"]} == row["reference"]
    findings = " ".join(study["findings"])
    for tally in ("28 of 28", "exact in 4 of 4", "6 of 10", "0 of 3 low", "5 of 5"):
        assert tally in findings


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("steps --curvature 1 --q 2", "q"),
        ("steps --curvature 1,x --q 0.5", "--curvature"),
        ("steps --q 0.5", "curvature"),
        ("steps --curvature 1 --x0 1 --share 1 --q 0.5", "x0 and share"),
        ("steps --curvature 1 --q 0.5 --optimizer adma", "did you mean Adam"),
        ("steps --curvature 1 --q 0.5 --optimizer adam --momentum 0.9", "no argument momentum"),
        ("steps --curvature 1 --q 0.5 --optimizer SGD(open(1))", "must be written like"),
        ("compare --curvature 1 --q 0.5 --plot missing/folder.png", "no folder"),
        ("tune --curvature 1 --noise 1 --q 0.5 --batch-sizes 16,1,024", "'1,024'"),
        ("tune --curvature 1 --noise 1 --q 0.5 --batch-sizes 16,1,000", "'1,000'"),
        ("tune --curvature 1 --noise 1 --q 0.5 --batch-sizes 256,4,096", "'4,096'"),
        ("tune --curvature 1 --noise 1 --q 0.5 --batch-sizes 256,8,192", "part of a number"),
        ("tune --curvature 1 --q 0.5 --lr 0,01", "--lr holds '0,01'"),
        ("steps --curvature 1,5;2,5 --q 0.5", "part of a number"),
        ("steps --power-law 1,000 --q 0.5", "--power-law"),
        ("steps --curvature 1 --q 0.5 --schedule cosine(10,000)", "'10,000'"),
        ("steps --curvature 1 --q 0.5 --optimizer SGD(schedule=step([1,000]))", "'1,000'"),
        ("steps --curvature 1 --q 0.5 --schedule step([1,500,2,500])", "'1,500'"),
        ("steps --curvature 1 --q 0.5 --optimizer SGD(0.1,lr=0.2)", "lr is given twice"),
        ("predict --t0 1.5", "t0"),
        ("nonsense", "nonsense"),
    ],
)
def test_bad_input_is_one_line(cli, line, words):
    status, out, err = cli(*line.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert words in err


@pytest.mark.parametrize("text", ["1,100,1000", "16,128,512", "64,16,256", "500,100", "90 8 192"])
def test_plain_lists_are_not_taken_for_grouped_digits(text):
    expected = [float(part) for part in text.replace(",", " ").split()]
    assert options.SIZES.convert(text, click.Option(["--sizes"]), None) == expected


def test_an_option_replaces_an_argument_given_by_position(as_json):
    assert as_json("steps --curvature 1 --optimizer SGD(0.1) --lr 0.2 --q 0.5")["first"] == 2
    assert parse_optimizer("SGD(0.1, 0.9)", lr=0.2) == fe.SGD(0.2, 0.9)
    assert parse_optimizer("lion(0.1)", lr=0.2) == fe.Lion(0.2)


@pytest.mark.parametrize("command", COMMANDS)
def test_help(cli, command):
    status, out, _ = cli(command, "--help")
    assert status == 0
    assert f"fastequiv {command}" in out


def test_version():
    printed = subprocess.check_output([sys.executable, "-m", "fastequiv", "--version"], text=True)
    assert fe.__version__ in printed


@pytest.mark.parametrize(
    "optimizer",
    [
        fe.SGD(0.1, 0.9, nesterov=True, preconditioner=0.5),
        fe.AdamW(betas=(0.8, 0.9), schedule=fe.schedules.cosine(100, warmup=5)),
        fe.Lion(0.1, beta1=0.5, schedule=[1, 0.5]),
    ],
    ids=repr,
)
def test_an_optimizer_reads_back_from_how_it_prints(optimizer):
    assert parse_optimizer(repr(optimizer)) == optimizer
