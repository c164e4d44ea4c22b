import os
import subprocess
import sys
import textwrap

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
        from fastequiv.notation import parse_optimizer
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
