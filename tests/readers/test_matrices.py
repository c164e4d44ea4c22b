"""Hessians and least-squares data in files, through the command line and a spec."""

import json

import numpy as np
import pandas as pd
import pytest

import fastequiv as fe
from fastequiv.readers.descriptions import described_problem

X = np.random.default_rng(0).normal(size=(8, 3))
Y = np.random.default_rng(1).normal(size=8)
H = X.T @ X / 8
NAMED = pd.DataFrame(X, columns=["age", "mass", "dose"])
TABLE = NAMED.assign(target=Y)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("h.npy", lambda path: np.save(path, H)),
        ("h.npz", lambda path: np.savez(path, H)),
        ("h.npz", lambda path: np.savez(path, hessian=H, gradient=Y)),
        ("h.json", lambda path: path.write_text(json.dumps(H.tolist()))),
        ("h.txt", lambda path: np.savetxt(path, H)),
        ("h.csv", lambda path: pd.DataFrame(H).to_csv(path)),
        ("h.csv", lambda path: pd.DataFrame(H).to_csv(path, index=False)),
        ("h.csv", lambda path: (NAMED.T @ NAMED / 8).to_csv(path, index_label="weight")),
        ("h.csv", lambda path: (NAMED.T @ NAMED / 8).to_csv(path, sep=";", decimal=",")),
    ],
)
def test_a_hessian(tmp_path, name, write):
    write(tmp_path / name)
    dense = described_problem(hessian=tmp_path / name, x0=[1, 2, 3], optimum=0.5).dense
    np.testing.assert_allclose(dense.hessian, H, rtol=1e-13)
    assert (dense.x0.tolist(), dense.optimum.tolist()) == ([1, 2, 3], [0.5] * 3)


@pytest.mark.parametrize(
    ("name", "write", "y_column"),
    [
        ("d.npz", lambda path: np.savez(path, X=X, y=Y), None),
        ("d.npy", lambda path: np.save(path, TABLE), None),
        ("d.txt", lambda path: np.savetxt(path, np.c_[Y, X]), 1),
        ("d.csv", lambda path: TABLE.to_csv(path), None),
        ("d.csv", lambda path: TABLE[["target", *NAMED]].to_csv(path, index=False), None),
        ("d.csv", lambda path: NAMED.assign(Price=Y).to_csv(path, sep=";", decimal=","), "price"),
        ("d.json", lambda path: path.write_text(json.dumps(TABLE.to_dict("records"))), None),
        ("d.json", lambda path: path.write_text(json.dumps(TABLE.to_dict("list"))), None),
    ],
)
def test_least_squares(tmp_path, name, write, y_column):
    write(tmp_path / name)
    dense = described_problem(least_squares=tmp_path / name, y_column=y_column).dense
    np.testing.assert_allclose(dense.optimum, np.linalg.lstsq(X, Y)[0], rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "option", "words"),
    [
        ("a,b,c\n1,2,3\n2,1,5\n", "--least-squares", "--y-column"),
        ("0,1,2\n1,2,3\n2,1,5\n", "--least-squares", "header line"),
        ("a,b,y\n1,2,3\n2,,5\n", "--least-squares", "line 3, column 'b'"),
        ("y\n1\n2\n", "--least-squares", "one for X"),
        ("a,y\n1,2\n2,3\n", "--x0 1 --least-squares", "zero weights"),
        ("2 1 0\n1 2 0\n", "--hessian", "square"),
        ("1 2\n2 1\n", "--hessian", "--drop-negative"),
        ("2 1\n1 2\n", "--share 1,1 --hessian", "share does not go with hessian"),
        ("2 1\n1 2\n", "--y-column 1 --hessian", "goes with least_squares"),
    ],
)
def test_refusals_name_the_cause(cli, tmp_path, text, option, words):
    (tmp_path / "in.csv").write_text(text)
    status, _, errors = cli("steps", "--q", 0.1, *option.split(), tmp_path / "in.csv")
    assert status == 2
    assert words in errors


def test_a_spec_runs_on_its_data_and_notices_a_change(cli, tmp_path):
    TABLE.to_csv(tmp_path / "d.csv")
    spec = tmp_path / "spec.toml"
    spec.write_text(
        'q = 0.01\noptimizer = "Adam"\nbatch_size = 1e4\n'
        '[problem]\nleast_squares = "d.csv"\nnoise = "curvature"\n[over]\nlr = [0.01, 0.1]\n'
    )
    assert cli("sweep", spec, "-o", tmp_path / "out")[0] == 0
    problem = fe.Quadratic.from_least_squares(X, Y)
    noisy = problem.with_noise(problem.curvature)
    expected = [fe.steps_to(noisy, fe.Adam(lr), 0.01, batch_size=1e4).first for lr in (0.01, 0.1)]
    assert fe.read_sweep(tmp_path / "out")["first"].tolist() == expected
    TABLE[1:].to_csv(tmp_path / "d.csv")
    assert cli("sweep", spec, "-o", tmp_path / "out")[0] == 2
