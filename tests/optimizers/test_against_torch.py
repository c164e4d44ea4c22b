import numpy as np
import pytest

import fastequiv as fe

import naive
from torch_cases import CASES, RECORDING, SIZES, STEPS, arrays, key, record

RECORDED = dict(np.load(RECORDING))
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: key(*case))


def optimizer_of(case):
    return getattr(fe, case[0])(**case[1])


@every_case
def test_curves_match_torch(case, instruction_set, threads):
    for size, expected in zip(SIZES, RECORDED[key(*case)], strict=True):
        curve = fe.loss_curve(
            fe.Quadratic(*arrays(size)), optimizer_of(case), STEPS[-1], method="step"
        )
        np.testing.assert_allclose(curve[STEPS], expected, rtol=1e-10, err_msg=f"size {size}")


@pytest.mark.parametrize("case", [case for case in CASES if case[0] == "SGD"], ids=str)
def test_jumps_match_torch(case, instruction_set):
    for size, expected in zip(SIZES, RECORDED[key(*case)], strict=True):
        ratios = fe.loss_curve(
            fe.Quadratic(*arrays(size)), optimizer_of(case), STEPS, method="skip"
        )
        np.testing.assert_allclose(ratios, expected, rtol=1e-10, err_msg=f"size {size}")


@every_case
@pytest.mark.parametrize("size", [1, 5, 32, 33, 1025])
def test_endpoints_lie_on_the_curve(case, size, instruction_set):
    curvature, x0, optimum = arrays(size)
    problem = fe.Quadratic(curvature, x0, optimum, multiplicity=[2.5] if size == 5 else None)
    curve = fe.loss_curve(problem, optimizer_of(case), 301)
    targets = np.geomspace(curve.min() * 0.9, 0.999, 11)
    results = fe.steps_to(problem, optimizer_of(case), targets, max_steps=301)
    assert [(r.first, r.sustained) for r in results] == [naive.endpoints(curve, q) for q in targets]


@every_case
def test_multiplicity_is_repetition(case, instruction_set):
    counts, columns = np.arange(70) % 3 + 1, arrays(70)
    weighted = fe.Quadratic(*columns, multiplicity=counts)
    repeated = fe.Quadratic(*(np.repeat(column, counts) for column in columns))
    curves = [fe.loss_curve(problem, optimizer_of(case), 100) for problem in (weighted, repeated)]
    np.testing.assert_allclose(*curves, rtol=1e-12)


def test_the_recording_is_what_torch_gives():
    pytest.importorskip("torch")
    for case in CASES[::4]:
        np.testing.assert_allclose(record(*case), RECORDED[key(*case)], rtol=1e-11)


@pytest.mark.parametrize("name", sorted({name for name, _ in CASES}))
def test_every_torch_argument_is_known_with_its_default(name):
    torch = pytest.importorskip("torch")
    theirs = getattr(torch.optim, name)([torch.zeros(1)]).defaults
    if name == "AdamW":
        del theirs["decoupled_weight_decay"]
    assert getattr(fe, name)(**theirs) == getattr(fe, name)()
