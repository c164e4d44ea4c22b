import os
import subprocess
import sys
import textwrap
import types

import numba
import numpy as np
import pytest

import fastequiv as fe

PROBLEM = fe.Quadratic(np.geomspace(0.01, 1, 1300), 2.0, optimum=0.3, multiplicity=2)


def corrected(value, beta, t):
    return value / (1 - beta**t)


@fe.rule
def MyAdam(x, g, m, v, *, t, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0):
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g * g
    direction = corrected(m, beta1, t) / (np.sqrt(corrected(v, beta2, t)) + eps)
    return -lr * (direction + weight_decay * x), m, v


@pytest.mark.parametrize(
    "extra", [{}, {"schedule": fe.schedules.cosine(300)}, {"ema": 0.9}], ids=str
)
def test_a_rule_that_copies_a_built_in_matches_it(extra, threads):
    mine, theirs = (
        MyAdam(0.002, weight_decay=0.1, **extra),
        fe.AdamW(0.002, weight_decay=0.1, **extra),
    )
    curves = [fe.loss_curve(PROBLEM, optimizer, 900) for optimizer in (mine, theirs)]
    np.testing.assert_allclose(*curves, rtol=1e-10)
    results = [fe.compare(PROBLEM, fe.SGD(0.1), optimizer, 0.8) for optimizer in (mine, theirs)]
    assert results[0].run == results[1].run
    assert results[0].predicted == results[1].predicted


def test_a_rule_draws_the_same_noise_as_a_built_in():
    noisy = PROBLEM.with_noise(1.0)
    curves = [fe.loss_curve(noisy, kind(0.002), 50, batch_size=4) for kind in (MyAdam, fe.Adam)]
    np.testing.assert_allclose(*curves, rtol=1e-10)


def test_lion_against_a_naive_loop():
    x, m, losses = PROBLEM.x0.copy(), 0, []
    for _ in range(200):
        g = PROBLEM.curvature * (x - 0.3)
        losses.append(g @ (x - 0.3))
        x -= 0.013 * (np.sign(0.9 * m + 0.1 * g) + 0.1 * x)
        m = 0.99 * m + 0.01 * g
    curve = fe.loss_curve(PROBLEM, fe.Lion(0.013, weight_decay=0.1), 199)
    np.testing.assert_allclose(curve, np.array(losses) / losses[0], rtol=1e-9)


def test_the_clock_of_sign_descent():
    sign = fe.SignDescent(0.1)
    assert fe.equivalent_time(sign, 30, grad=0.5) == pytest.approx(6)
    for method in ("steady", "startup"):
        assert fe.predict_steps(1000, fe.SGD(0.1), sign, method, grad=0.003) == 3
    decayed = sign.replace(weight_decay=1)
    assert fe.predict_steps(1000, fe.SGD(0.1), decayed, grad=1) == fe.NEVER
    assert fe.predict_steps(1000, fe.SGD(0.1), decayed, "steady", grad=1) is None


def test_the_steady_clock_of_a_very_high_momentum():
    @fe.rule
    def Heavy(x, g, v, *, lr=0.1, mu=0.9995):
        return -lr * (mu * v + g), mu * v + g

    assert fe.predict_steps(3466, fe.SGD(0.1), Heavy(), "steady", grad=1) == 2


def test_a_rule_that_does_not_compile_points_at_its_line():
    @fe.rule
    def Broken(x, g, *, lr=0.1):
        step = -lr * g
        return step.nonsense

    with pytest.raises(ValueError, match=r"(?s)Broken does not compile.*step\.nonsense$") as raised:
        fe.steps_to(PROBLEM, Broken(), 0.1)
    assert len(str(raised.value).splitlines()) == 3


def test_a_rule_must_return_its_state():
    @fe.rule
    def Forgetful(x, g, m, *, lr=0.1):
        return -lr * g

    with pytest.raises(ValueError, match="then the new m"):
        fe.steps_to(PROBLEM, Forgetful(), 0.1)


TABLE = np.array([0.25, 0.75])
average = np.mean


def length(vector):
    return np.sqrt(np.sum(vector * vector))


def norm(a, b):
    return np.hypot(a, b)


library = types.ModuleType("library")
library.length = numba.njit(length)


def rule_returning(expression, folder):
    source = f"def Mine(x, g, *, t, lr=0.25):\n    total = np.sum\n    return -lr * ({expression})"
    (folder / "mine.py").write_text(source)
    scope = dict(globals())
    exec(compile(source, folder / "mine.py", "exec"), scope)
    return fe.rule(scope["Mine"])


@pytest.mark.parametrize(
    "expression",
    [
        "g / np.sqrt(np.sum(g * g))",
        "g - np.mean(g)",
        "g - average(g)",
        "g / total(g)",
        "g / np.linalg.norm(g)",
        "g / np.dot(g, g)",
        "g / np.inner(g, g)",
        "g / (g @ g)",
        "g / np.max(np.abs(g))",
        "g / np.min(x, 0)",
        "g / max(g)",
        "g / np.std(g)",
        "g / (g * g).sum()",
        "g / np.add.reduce(g)",
        "g / len(g)",
        "g / x.size",
        "g / np.size(x)",
        "g * np.any(g > 0)",
        "g / np.abs(np.array([g])).max()",
        "g / np.linalg.norm(np.atleast_1d(g))",
        "g if t < 1e9 else np.sum(g)",
        "g / length(g)",
        "g / library.length(g)",
    ],
)
def test_a_reduction_is_refused_with_its_line(expression, tmp_path):
    with pytest.raises(fe.InputError, match="a rule sees one coordinate") as raised:
        fe.steps_to(PROBLEM, rule_returning(expression, tmp_path)(), 0.1)
    line = "np.sum(vector * vector)" if "length" in expression else expression
    assert line in str(raised.value).splitlines()[-1]


@pytest.mark.parametrize(
    "expression",
    [
        "min(g, 0.5) + max(g, x, 3.0) + np.maximum(g, 2.0) + norm(g, x)",
        "g * np.sum(TABLE) / len(TABLE) + (TABLE * g).max() + TABLE.size",
        "max((g, 3 * x)) + sum((g, x)) + length(np.array([g, x])) + library.length(TABLE)",
        "np.clip(g, -0.5, 0.5) + np.clip(g, 2, None) + np.clip(g, a_min=None, a_max=0.25)",
    ],
)
def test_what_is_no_reduction_over_coordinates_runs(expression, tmp_path):
    mine = rule_returning(expression, tmp_path)
    expected = (1 + mine.function(1.0, 1.0, t=1)) ** 2
    assert fe.loss_curve(fe.Quadratic(1), mine(), 1)[1] == pytest.approx(expected, rel=1e-14)


def test_a_bad_signature_or_argument_is_refused():
    with pytest.raises(ValueError, match="must have the form"):
        fe.rule(lambda x, g, lr=0.1: -lr * g)
    with pytest.raises(ValueError, match="did you mean beta1"):
        fe.Lion(beta_1=0.5)
    with pytest.raises(ValueError, match="lr"):
        fe.Lion(-1)


def run_script(folder, source, **environment):
    (folder / "script.py").write_text(textwrap.dedent(source))
    variables = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")} | environment
    command = [sys.executable, "-B", folder / "script.py"]
    done = subprocess.run(command, capture_output=True, text=True, env=variables, check=True)
    return done.stdout.split(), done.stderr.count("compiling")


SCRIPT = """
    import fastequiv as fe
    SCALE = {scale}
    def helper(g):
        return SCALE * g
    @fe.rule
    def Mine(x, g, *, lr):
        return -lr * helper(g)
    for lr in (0.25, 0.125):
        print(fe.loss_curve(fe.Quadratic(1), Mine(lr), 1)[1] ** 0.5)
"""


def test_the_cache_serves_later_processes_but_never_an_edited_rule(tmp_path):
    assert run_script(tmp_path, SCRIPT.format(scale=1)) == (["0.75", "0.875"], 1)
    assert run_script(tmp_path, SCRIPT.format(scale=1)) == (["0.75", "0.875"], 0)
    assert run_script(tmp_path, SCRIPT.format(scale=2)) == (["0.5", "0.75"], 1)


def test_the_cache_serves_rules_from_files_that_cannot_be_imported(tmp_path):
    rules = {"half": "-lr * g", "quarter": "-lr * g / 2"}
    for name, change in rules.items():
        source = f"import fastequiv\n@fastequiv.rule\ndef Mine(x, g, *, lr=0.5):\n return {change}"
        (tmp_path / f"{name}.py").write_text(source)

    def run(*names):
        written = [f"{tmp_path / name}.py:Mine" for name in names]
        script = f"""
        import fastequiv as fe
        from fastequiv.optimizers.notation import parse_optimizer
        for text in {written}:
            print(fe.loss_curve(fe.Quadratic(1), parse_optimizer(text), 1)[1] ** 0.5)
        """
        return run_script(tmp_path, script)

    assert run("half") == (["0.5"], 1)
    assert run("quarter") == (["0.75"], 1)
    assert run("half", "quarter") == (["0.5", "0.75"], 0)


def test_with_nowhere_to_cache(tmp_path):
    """Root may write anywhere, so the probe by which Numba tests a folder is made to fail."""
    no_folder = """
    import tempfile
    def refuse(*_, **__):
        raise PermissionError
    tempfile.TemporaryFile = refuse"""
    for _ in range(2):
        assert run_script(tmp_path, no_folder + SCRIPT.format(scale=1)) == (["0.75", "0.875"], 1)


def test_a_changed_closure_takes_effect_at_once():
    @fe.rule
    def Scaled(x, g, *, lr=0.25):
        return -lr * scale * g

    for scale in (1.0, 2.0):
        assert fe.loss_curve(fe.Quadratic(1), Scaled(), 1)[1] == (1 - scale / 4) ** 2


def test_without_the_compiler_the_refusal_names_the_setting(tmp_path):
    script = """
    import fastequiv as fe
    noisy = fe.Quadratic(1, noise=1)
    for call in (
        lambda: fe.steps_to(noisy, fe.Lion(), 0.5),
        lambda: fe.equivalent_time(fe.Lion(), 5, grad=1),
        lambda: fe.steps_to(noisy, fe.Adam(0.1), 0.5, batch_size=4),
        lambda: fe.steps_to(noisy, fe.SGD(0.1, ema=0.5), 0.5),
    ):
        try:
            call()
        except fe.InputError as error:
            print(str(error).split()[0])
    """
    assert run_script(tmp_path, script, NUMBA_DISABLE_JIT="1")[0] == ["NUMBA_DISABLE_JIT"] * 4


@pytest.mark.parametrize("kind", [fe.SGD, fe.Lion])
def test_a_rate_may_be_an_array_or_a_tensor_of_one_element(kind):
    assert kind(np.array([0.5])) == kind(0.5)
    with pytest.raises(fe.InputError, match="lr"):
        kind(np.array([0.5, 0.5]))
    torch = pytest.importorskip("torch")
    assert kind(torch.tensor([0.5], requires_grad=True)) == kind(0.5)


def test_the_search_for_a_steady_clock_ends_once_an_average_runs_straight():
    from fastequiv.predictors.clocks.user_rule import RuleClock

    @fe.rule(loss_at="average")
    def ScheduleFree(x, g, z, average, *, lr=1.0, beta=0.9, t):
        z = (x if t == 1 else z) - lr * g
        average += (z - average) / t
        return (1 - beta) * z + beta * average - x, z, average

    clock = RuleClock(ScheduleFree(lr=0.1), np.geomspace(0.01, 1, 12))
    assert clock.late_slope() is None
    assert clock._step < clock.limit / 20
