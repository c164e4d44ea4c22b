"""Training logs: each writer's conventions, the accidents of a real run, and fits to them."""

import json
import os
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastequiv as fe
from fastequiv.readers import bulk
from fastequiv.readers.logs import containers

SGD, HEAVY = fe.SGD(0.1), fe.SGD(0.1, 0.9)
PROBLEM = fe.Quadratic.log_spaced(6, 1e-3, 0.3)
CURVE = fe.loss_curve(PROBLEM, SGD, 4000)
TARGET = 0.004
TRUTH = fe.steps_to(PROBLEM, HEAVY, TARGET).sustained
EPOCH, EPOCHS, LOGGED = 500, range(8), range(0, 4001, 50)


def mean(start, stop):
    return CURVE[start:stop].mean()


def of_epoch(epoch):
    return mean(EPOCH * epoch, EPOCH * (epoch + 1))


def after(epoch):
    return CURVE[EPOCH * (epoch + 1)]


def lines(*groups):
    return "".join(f"{line}\n" for g in groups for line in ([g] if isinstance(g, str) else g))


@pytest.fixture
def saved(tmp_path):
    def save(text, name="run.log"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return save


@pytest.fixture
def read(saved):
    return lambda text, *column, **options: fe.read_loss_log(saved(text), *column, **options)


def assert_covers(log, width, count):
    """Each loss is the true mean over the window that the reader gave it."""
    assert len(log.steps) == count
    assert set((log.last_steps - log.first_steps + 1).tolist()) == {width}
    truth = [mean(a, b + 1) for a, b in zip(log.first_steps, log.last_steps, strict=True)]
    np.testing.assert_allclose(log.losses, truth, rtol=1e-6)
    assert ((log.first_steps <= log.steps) & (log.steps <= log.last_steps)).all()


HISTORY = [
    row
    for t in LOGGED[1:]
    for row in [
        {"epoch": t / EPOCH, "learning_rate": 0.1, "loss": mean(t - 50, t), "step": t},
        {"epoch": t / EPOCH, "eval_loss": CURVE[t], "step": t},
    ][: 2 if t % EPOCH == 0 else 1]
] + [{"epoch": 8.0, "step": 4000, "train_loss": mean(0, 4000)}]
MMENGINE = [(t, (t - 1) // EPOCH + 1, float(mean(t - 10, t))) for t in LOGGED[1:]]
WRITERS = {
    "trainer": json.dumps({"global_step": 4000, "log_history": HISTORY}, indent=2),
    "trainer, history alone": json.dumps(HISTORY),
    "trainer, printed": lines(
        str({key: f"{value:.9g}" for key, value in row.items() if key != "step"}) for row in HISTORY
    ),
    "lightning": lines(
        "epoch,lr-SGD/pg1,lr-SGD/pg1-momentum,step,train_loss_epoch,train_loss_step,val_loss",
        (
            f",0.1,0,{t},,,\n{t // EPOCH},,,{t},,{CURVE[t]},"
            + (
                f"\n{t // EPOCH},,,{t},,,{CURVE[t + 1]}"
                f"\n{t // EPOCH},,,{t},{of_epoch(t // EPOCH)},,"
                if (t + 1) % EPOCH == 0
                else ""
            )
            for t in range(49, 4000, 50)
        ),
    ),
    "lightning, by epoch": lines(
        "epoch,step,train_loss", (f"{e},{EPOCH * e + EPOCH - 1},{of_epoch(e)}" for e in EPOCHS)
    ),
    "keras": lines(
        "epoch,learning_rate,loss,val_loss",
        (f"{e},0.10000000149011612,{of_epoch(e)},{after(e)}" for e in EPOCHS),
    ),
    "keras, history": json.dumps(
        {"loss": list(map(of_epoch, EPOCHS)), "val_loss": list(map(after, EPOCHS))}
    ),
    "keras, printed": lines(
        f"Epoch {e + 1}/8\n\x1b[1m  7/500\x1b[0m ━━ 1s 3ms/step - loss: 9.9\b\b\r"
        f"\x1b[1m500/500\x1b[0m ━━ 2s 3ms/step - loss: {of_epoch(e)} - val_loss: {after(e)}"
        for e in EPOCHS
    ),
    "timm": lines(
        "epoch,train_loss,eval_loss,eval_top1,lr",
        (f"{e},{of_epoch(e)},{after(e)},{60 + e}.5,0.1" for e in EPOCHS),
    ),
    "ultralytics": lines(
        "epoch,time,train/box_loss,train/cls_loss,metrics/mAP50(B),val/box_loss,lr/pg0,lr/pg1",
        (f"{e + 1},{9.5 * e},{of_epoch(e)},1.5,0.3,{after(e)},0.1,0.1" for e in EPOCHS),
    ),
    "mmengine": lines(
        json.dumps(
            {"base_lr": 0.1, "lr": 0.1, "data_time": 0.01, "loss": loss, "loss_cls": 1.5}
            | {"time": 0.2, "epoch": epoch, "iter": t, "step": t}
        )
        + (f'\n{{"accuracy/top1": 61.5, "step": {epoch}}}' if t % EPOCH == 0 else "")
        for t, epoch, loss in MMENGINE
    ),
    "mmengine, printed": lines(
        f"2025/03/01 10:15:30 - mmengine - INFO - Epoch(train)  [{epoch}][{(t - 1) % EPOCH + 1:3}"
        f"/500]  lr: 1.0000e-01  eta: 1:02:03  time: 0.21  data_time: 0.01  loss: {loss}"
        for t, epoch, loss in MMENGINE
    ),
    "wandb": lines(
        "_step,_runtime,iter,train/loss", (f"{t // 50},{t / 7},{t},{CURVE[t]}" for t in LOGGED)
    ),
    "wandb, calls": lines("_step,loss", (f"{t // 50},{CURVE[t]}" for t in LOGGED)),
    "wandb, steps given": lines("_step,loss", (f"{t},{CURVE[t]}" for t in LOGGED)),
    "mlflow": lines(f"{1700000000000 + t} {CURVE[t]} {t}" for t in LOGGED),
    "mlflow, export": lines(
        "run_id,key,value,step,timestamp",
        (f"ab,loss,{CURVE[t]},{t},17{t:011}\nab,lr,0.1,{t},17{t:011}" for t in LOGGED),
    ),
    "nanogpt": lines(
        "max_iters = 4000\nlearning_rate = 1e-3\nnumber of parameters: 10.65M",
        (
            (f"step {t}: train loss 9.5, val loss {CURVE[t]}\nsaving\n" if t % EPOCH == 0 else "")
            + f"iter {t}: loss {CURVE[t]}, time 31.20ms, mfu -100.00%"
            for t in LOGGED
        ),
    ),
}
# The writer, the column, `every`, the updates in a window, the number of losses, and the rate.
READINGS = [
    ("trainer", None, None, 50, 80, 0.1),
    ("trainer", "eval_loss", None, 1, 8, 0.1),
    ("trainer, history alone", None, None, 50, 80, 0.1),
    ("trainer, printed", None, EPOCH, 50, 80, 0.1),
    ("lightning", None, None, 1, 80, 0.1),
    ("lightning", "train_loss_epoch", None, EPOCH, 8, 0.1),
    ("lightning", "val_loss", None, 1, 8, 0.1),
    ("lightning, by epoch", None, None, EPOCH, 8, None),
    ("keras", None, EPOCH, EPOCH, 8, 0.1),
    ("keras", "val_loss", EPOCH, 1, 8, 0.1),
    ("keras, history", None, EPOCH, EPOCH, 8, None),
    ("keras, history", "val_loss", EPOCH, 1, 8, None),
    ("keras, printed", None, EPOCH, EPOCH, 8, None),
    ("keras, printed", "val_loss", EPOCH, 1, 8, None),
    ("timm", None, EPOCH, EPOCH, 8, 0.1),
    ("timm", "eval_loss", EPOCH, 1, 8, 0.1),
    ("ultralytics", "train/box_loss", EPOCH, EPOCH, 8, 0.1),
    ("ultralytics", "val/box_loss", EPOCH, 1, 8, 0.1),
    ("mmengine", None, None, 10, 80, 0.1),
    ("mmengine, printed", None, EPOCH, 10, 80, 0.1),
    ("wandb", None, None, 1, 81, None),
    ("wandb, calls", None, 50, 1, 81, None),
    ("wandb, steps given", None, None, 1, 81, None),
    ("mlflow", None, None, 1, 81, None),
    ("mlflow, export", None, None, 1, 81, 0.1),
    ("nanogpt", None, None, 1, 81, None),
    ("nanogpt", "val_loss", None, 1, 9, None),
]


@pytest.mark.parametrize(("writer", "column", "every", "width", "count", "rate"), READINGS)
def test_each_writer(read, writer, column, every, width, count, rate):
    log = read(WRITERS[writer], column, every=every)
    assert_covers(log, width, count)
    assert log.rates is None if rate is None else log.rates == pytest.approx([rate] * count)
    if every:
        with pytest.raises(fe.InputError, match="--every"):
            read(WRITERS[writer], column)


@pytest.mark.parametrize(
    ("writer", "column", "every"),
    [("keras", "loss", EPOCH), ("keras", "val_loss", EPOCH), ("mmengine", None, None)],
)
def test_a_fit_knows_the_windows(read, writer, column, every):
    fit = fe.fit_loss_curve(read(WRITERS[writer], column, every=every), SGD)
    assert fit.predict(HEAVY, target=TARGET).steps == pytest.approx(TRUTH, rel=0.01)
    assert fit.predict(HEAVY).t0 == pytest.approx(4000, abs=1)


def test_means_over_the_swings_of_momentum(read):
    means = fe.loss_curve(PROBLEM, HEAVY, 599).reshape(-1, 20).mean(axis=1)
    log = read(lines("epoch,loss", (f"{e},{loss}" for e, loss in enumerate(means))), every=20)
    forecast = fe.fit_loss_curve(log, HEAVY).predict(SGD, target=TARGET)
    assert forecast.steps == pytest.approx(fe.steps_to(PROBLEM, SGD, TARGET).sustained, rel=0.01)


@pytest.mark.parametrize(
    "form",
    [
        "iter {t}: loss {loss}",
        "step={t} loss={loss}",
        "step\u00a0{t} loss\u00a0{loss}",
        "Loss after iteration {t}: {loss}\nValidation loss after iteration {t}: 7.5",
        "s:{t} trl:{loss} lr:0.1 norm:1.5",
        "n_seen 7.5 | Step {t:,}/4,000 | Train Loss: {loss:.9e} | 52.1 tok/s",
        "step:{t}/4000 train_loss:{loss} train_time:{t}ms step_avg:31.20ms",
        "[2025-03-01 10:15:30,123][INFO] global step {t}, epoch 3, loss is {loss}",
        "10:15:30 INFO loss {loss} (step {t})",
        "{{'step': {t}, 'loss': tensor({loss})}}",
        'INFO {{"step": {t}, "loss": {loss}}}',
        "Iter(train) [{t:5}/4000]  loss: {loss}",
        "--- Step {t} ---\nLoss: {loss}\nAccuracy: 0.5",
        "[train] step {t} loss {loss}\n[val] step {t} loss 7.5",
        "step {t} | train: loss {loss} acc 0.5 | val: loss 7.5 acc 0.4",
        "step={t} loss={loss} split=train\nstep={t} loss=7.5 split=val",
        "step {t}\tloss {loss}\tbest loss 0.1\tloss scale 65536",
    ],
)
def test_printed_output(read, form):
    text = lines("starting", (form.format(t=t, loss=CURVE[t]) for t in LOGGED), "took 3.5 s")
    assert_covers(read(text), 1, 81)


@pytest.mark.parametrize(
    ("form", "every"),
    [
        ("Epoch [{e1}/8], Step [{i}/500], Loss: {loss}", None),
        ("Train Epoch: {e1} [{examples}/32000 (5%)]\tLoss: {loss}", EPOCH),
        ("Train: {e} [{i:4}/500 ( 4%)]  Loss: {loss} (9.5)\nTest: [ 3/48]  Loss: 7.5", EPOCH),
        ("epoch {e} batch {i} loss {loss}", EPOCH),
        ('{{"epoch": {e1}, "iter": {i}, "loss": {loss}}}', EPOCH),
    ],
)
def test_counters_within_epochs(read, form, every):
    rows = [(*divmod(t, EPOCH), CURVE[t]) for t in LOGGED[:-1]]
    text = lines(form.format(e=e, e1=e + 1, i=i, examples=64 * i, loss=x) for e, i, x in rows)
    assert_covers(read(text, every=every), 1, 80)
    if every:
        with pytest.raises(fe.InputError, match="steps in one epoch"):
            read(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tokens 0 loss 2.5\ntokens 4096 loss 1.5\n", "'tokens' may count"),
        ("50 loss 2.5\n100 loss 1.5\n", "'1' may count"),
        ("[50/100] loss 2.5\n[100/100] loss 1.5\n", "'progress' may count"),
        ("round,loss\n1,2.5\n2,1.5\n", "'round' may count"),
        ("file,loss\nckpt-50,2.5\nckpt-100,1.5\n", "'file' may count"),
        ("Error after round 50: 2.5\nError after round 100: 1.5\n", "may count"),
        ("tokens,loss\n0.1,2.5\n0.2,1.5\n0.3,1.2\n0.4,1.1\n", "'tokens' may count"),
        ('{"log_history": []}', "nothing was logged"),
        (",loss\n0,2.5\n50,1.5\n", "'' may count"),
        ("loss: 2.5\nloss: 1.5\n", "does not count the steps"),
        ("1700000000000 2.5 0\n1700000000900 1.5 0\n", "does not count the updates"),
        ("epoch,step,loss\n0,0,2.5\n1,1,1.5\n", "counts epochs"),
        ("iter 32 step 1 loss 2.5\niter 64 step 2 loss 1.5\n", "either 'step' or 'iter'"),
        ("step 1k loss 2.5\nstep 2k loss 1.5\n", "'1k' is not a number"),
        ("step,loss\n0,2.5\n,1.5\n100,1.0\n", "line 3, column 'step': the cell is empty"),
        ("step,loss\n0,nan\n1,nan\n", "no finite loss"),
        (
            "seed,step,loss\n1,0,2.5\n2,0,2.4\n1,9,1.5\n2,9,1.4\n",
            "'seed 1 - loss', 'seed 2 - loss'",
        ),
        (WRITERS["ultralytics"], "any of 'train/box_loss', 'train/cls_loss'"),
        (WRITERS["trainer"][:3000], "not valid JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_what_a_log_cannot_tell_is_asked(read, text, cause):
    with pytest.raises(fe.InputError, match=cause):
        read(text)


def test_epochs_with_a_validation_before_training_or_with_gaps(read):
    rows = (f"{e + 1},{of_epoch(e)},{after(e)}" for e in EPOCHS)
    text = lines("epoch,loss,val_loss", f"0,,{CURVE[0]}", rows)
    assert_covers(read(text, every=EPOCH), EPOCH, 8)
    assert_covers(read(text, "val_loss", every=EPOCH), 1, 9)
    for first in (0, 1):
        text = lines(f"epoch {e + first} loss {of_epoch(e)}" for e in (3, 7))
        assert_covers(read(text, every=EPOCH), EPOCH, 2)


def test_a_first_epoch_without_a_finite_loss_still_counts(read):
    for header, first in (("epoch,loss,val_loss", "0,nan,0.5"), ("epoch,loss", "0,")):
        text = lines(header, first, (f"{e},{of_epoch(e)}" for e in EPOCHS[1:]))
        assert_covers(read(text, every=EPOCH), EPOCH, 7)
        assert "Left out" in str(read(text, every=EPOCH))


def test_columns_without_a_header_go_by_their_place(read):
    assert_covers(read(lines(f"{CURVE[t]} {t}" for t in LOGGED), "1", step_column="2"), 1, 81)
    assert_covers(read(lines(f"{t} {CURVE[t]}" for t in LOGGED), step_column="1"), 1, 81)


def test_averaged_overrides_the_writers_convention(read):
    means = lines("step,loss", (f"{t},{mean(t - 50, t)}" for t in LOGGED[1:]))
    assert_covers(read(means, averaged=True), 50, 80)
    assert_covers(read(means.replace("loss", "avg_loss")), 50, 80)
    ends = lines("epoch,loss", (f"{e},{after(e)}" for e in EPOCHS))
    assert_covers(read(ends, every=EPOCH, averaged=False), 1, 8)


def table(*parts, header="step,loss"):
    """Each part is steps, and a function from a step to its loss."""
    return lines(header, (f"{t},{loss(t)}" for steps, loss in parts for t in steps))


def true(step):
    return CURVE[step]


def stale(step):
    return 1.02 * CURVE[step]


@pytest.mark.parametrize(
    "parts",
    [
        [(LOGGED[:40], true), (LOGGED[40:45], stale), (LOGGED[40:], true)],
        [(LOGGED[:40], true), (range(2025, 9000, 50), lambda t: "nan"), (LOGGED[40:], true)],
        [(LOGGED[:30], stale), (LOGGED, true)],
        [(LOGGED[:9], true), (LOGGED[9:50], stale), (LOGGED[30:60], stale), (LOGGED[9:], true)],
    ],
)
def test_after_a_restart_the_later_rows_stand(read, parts):
    log = read(table(*parts))
    assert_covers(log, 1, 81)
    assert (log.diverged_at, "later ones replace" in log.notes[0]) == (None, True)


@pytest.mark.parametrize(
    "steps",
    [
        LOGGED[::-1],
        sorted(LOGGED, key=str),
        np.random.default_rng(0).permutation(LOGGED),
        [*LOGGED[40:], *LOGGED[:40]],
        [*LOGGED, 500],
    ],
)
def test_rows_in_any_order(read, steps):
    assert_covers(read(table((steps, true))), 1, 81)


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("start", [0, 25, 50])
def test_a_counter_that_restarts_names_its_line(read, start, noise):
    rng = np.random.default_rng(0)
    text = table(
        (LOGGED[:41], lambda t: CURVE[t] * rng.normal(1, noise)),
        (range(start, 2000, 50), lambda t: CURVE[2000 + t] * rng.normal(1, noise)),
    )
    with pytest.raises(fe.InputError, match=r"line 43: the count restarts.*loss goes on"):
        read(text)


def test_rows_of_one_step_are_averaged(read):
    rows = (f"{t},{x * CURVE[t]}" for t in LOGGED for x in (0.9, np.nan, 1.1))
    assert_covers(read(lines("step,loss", rows)), 1, 81)


@pytest.mark.parametrize("bad", ["nan", "NaN", "inf"])
def test_a_lone_nan_and_a_tail_of_them(read, bad):
    lone = read(table((LOGGED, lambda t: bad if t in (1000, 4000) else CURVE[t])))
    assert_covers(lone, 1, 79)
    assert (lone.diverged_at, "step 1,000" in str(lone)) == (None, True)
    tail = read(table((LOGGED, lambda t: bad if t >= 3850 else CURVE[t])))
    assert_covers(tail, 1, 77)
    assert tail.diverged_at == 3850
    forecast = fe.fit_loss_curve(tail, SGD).predict(HEAVY, target=TARGET)
    assert (forecast.steps, "diverged" in str(forecast)) == (TRUTH, True)


def test_a_lost_mean_does_not_widen_the_next_window(read):
    history = [row | {"loss": np.nan} if row["step"] == 150 else row for row in HISTORY]
    assert_covers(read(json.dumps({"log_history": history})), 50, 79)


def test_json_lines_cut_short(read):
    text = lines(json.dumps({"step": t, "train": {"loss": CURVE[t]}}) for t in LOGGED)
    log = read(text[:-9])
    assert_covers(log, 1, 80)
    assert "line 81" in str(log)


def test_training_and_validation_rows_are_kept_apart(read):
    rows = (f"{t},train,{CURVE[t]}\n{t},val,{2 * CURVE[t]}" for t in LOGGED)
    text = lines("step,phase,loss", rows).replace("train", "TRAIN", 1)
    assert_covers(read(text), 1, 81)
    assert "Left out 'val/loss'" in str(read(text))
    np.testing.assert_allclose(read(text, "val/loss").losses, 2 * CURVE[::50])


def test_each_run_has_its_own_rate(read):
    text = "run,step,loss,lr\na,0,2.5,0.1\nb,0,2.4,0.3\na,9,1.5,0.1\nb,9,1.4,0.3\n"
    log = read(text, "b - loss")
    assert (log.losses.tolist(), log.rates.tolist()) == ([2.4, 1.4], [0.3, 0.3])


@pytest.mark.parametrize(
    "name", ["lr", "LR", "learning_rate", "train_lr", "lr/pg0", "lr-SGD/pg1", "train/learning_rate"]
)
def test_rates_under_their_usual_names(read, name):
    log = read(f"step,loss,{name}\n0,2.5,0.1\n10,1.5,0.05\n")
    assert log.rates.tolist() == [0.1, 0.05]
    with pytest.raises(fe.InputError, match=f"constant rate.*{name}.*changes"):
        fe.fit_loss_curve(log, SGD)


@pytest.mark.parametrize(
    "text",
    [
        "step,loss,lr/pg0,lr/pg1\n0,2.5,0.1,0.1\n10,1.5,0.1,0.05\n",
        "step,loss,lr\n0,,0.01\n5,,0.1\n10,2.5,0.1\n20,1.5,0.1\n",
        "step 9 loss 2.0\nreducing learning rate of group 0 to 1.0e-02.\nstep 20 loss 1.5",
        "lr: 0.1\nstep 0 loss 2.5\nstep 9 loss 2.0\nlr: 0.01\nstep 20 loss 1.5",
    ],
)
def test_a_changing_rate_is_found_wherever_it_is(read, text):
    with pytest.raises(fe.InputError, match="constant rate"):
        fe.fit_loss_curve(read(text), SGD)


def test_rates_follow_a_restart_and_are_interpolated(read):
    log = read(
        "step,loss,eta\n0,2.5,1\n10,2,9\n20,9,9\n10,2,2\n15,1.7,\n20,1.5,3\n", rate_column="eta"
    )
    assert (log.losses.tolist(), log.rates.tolist()) == ([2.5, 2, 1.7, 1.5], [1, 2, 2.5, 3])


def test_a_log_brings_its_own_steps_and_rate(read):
    log = read(WRITERS["trainer"])
    with pytest.raises(fe.InputError, match=r"own rate, 0\.1, got 0\.2"):
        fe.fit_loss_curve(log, fe.SGD(0.2))
    with pytest.raises(fe.InputError, match="its own steps"):
        fe.fit_loss_curve(log, SGD, every=50)


def test_the_command_never_assumes_the_logs_rate(saved, cli):
    def fit(writer, *words):
        return cli("fit", saved(WRITERS[writer]), "--target", TARGET, "--json", *words)

    for words in (["--lr", 0.3], ["--reference", "SGD(momentum=0.5)", "--lr", 0.3]):
        status, _, error = fit("wandb", *words)
        assert (status, "--reference-lr" in error) == (2, True)
    for writer, *words in (
        ["trainer", "--lr", 0.1],
        ["trainer"],
        ["wandb", "--reference", "SGD(0.1)"],
        ["wandb", "--reference-lr", 0.2, "--optimizer", "SGD(0.2)"],
    ):
        assert json.loads(fit(writer, *words, "--momentum", 0.9)[1])["steps"] == TRUTH


def test_the_folder_of_a_trainer(saved, tmp_path, cli):
    for step in (500, 4000):
        history = [row for row in HISTORY if row["step"] <= step]
        saved(json.dumps({"log_history": history}), f"a/checkpoint-{step}/trainer_state.json")
    saved("", "a/runs/today/events.out.tfevents.17.host")
    assert_covers(fe.read_loss_log(tmp_path), 50, 80)
    assert cli("fit", tmp_path, "--momentum", 0.9, "--no-plot")[1].startswith("Read 80 losses")
    saved(WRITERS["timm"], "b/summary.csv")
    with pytest.raises(fe.InputError, match=r"several logs.*checkpoint-4000.*summary\.csv"):
        fe.read_loss_log(tmp_path)


def test_a_folder_with_one_log_among_other_files(saved, tmp_path):
    saved('{"loss": "mse", "lr": 0.1}', "config.json")
    with pytest.raises(fe.InputError, match="no log"):
        fe.read_loss_log(tmp_path)
    saved(WRITERS["nanogpt"], "out.txt")
    assert_covers(fe.read_loss_log(tmp_path), 1, 81)


def test_an_mlflow_run(saved, tmp_path):
    file = saved(WRITERS["mlflow"], "0/ab/metrics/train/loss")
    saved("1700000000000 0.1 0\n1700000004000 0.3 4000 data 5f\n", "0/ab/metrics/lr")
    for path in (file, tmp_path / "0/ab", tmp_path / "0/ab/metrics", tmp_path):
        log = fe.read_loss_log(path)
        assert_covers(log, 1, 81)
        np.testing.assert_allclose(log.rates, np.linspace(0.1, 0.3, 81))


@pytest.mark.parametrize(
    ("writer", "name"), [("mlflow", "metrics/loss"), ("lightning", "metrics/metrics.csv")]
)
def test_a_picture_among_the_metrics_is_passed_over(saved, tmp_path, writer, name):
    file = saved(WRITERS[writer], name)
    alone = fe.read_loss_log(file)
    for picture in ("accuracy.png", ".DS_Store"):
        (file.parent / picture).write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    for path in (file, tmp_path):
        np.testing.assert_array_equal(fe.read_loss_log(path).losses, alone.losses)


def write_events(folder, scalars, suffix=""):
    pytest.importorskip("tensorboard")
    pytest.importorskip("torch")
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder, filename_suffix=suffix) as writer:
        writer.add_text("about", "a run")
        for tag, value, step in scalars:
            writer.add_scalar(tag, value, step, new_style=bool(suffix))


def test_a_tensorboard_run_that_was_resumed(tmp_path):
    write_events(tmp_path, [("Loss/train", (true, stale)[t >= 2000](t), t) for t in LOGGED[:45]])
    [first] = tmp_path.iterdir()
    first = first.rename(tmp_path / "events.out.tfevents.1000000000.host")
    later = [one for t in LOGGED[40:] for one in [("Loss/train", CURVE[t], t), ("lr", 0.1, t)]]
    write_events(tmp_path, later, ".b")
    log = fe.read_loss_log(tmp_path)
    assert_covers(log, 1, 81)
    assert log.rates == pytest.approx([0.1] * 81)
    assert len(fe.read_loss_log(first).steps) == 45


def test_keras_calls_its_epochs_steps_in_tensorboard(tmp_path):
    write_events(tmp_path / "train", [("epoch_loss", of_epoch(e), e) for e in EPOCHS])
    write_events(tmp_path / "validation", [("epoch_loss", after(e), e) for e in EPOCHS])
    with pytest.raises(fe.InputError, match="counts epochs"):
        fe.read_loss_log(tmp_path)
    assert_covers(fe.read_loss_log(tmp_path, every=EPOCH), EPOCH, 8)
    assert_covers(fe.read_loss_log(tmp_path, "validation/epoch_loss", every=EPOCH), 1, 8)
    assert_covers(fe.read_loss_log(tmp_path / "validation", every=EPOCH), 1, 8)


def test_event_files_name_the_extra_that_they_need(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.util.tensor_util", None)
    with pytest.raises(fe.InputError, match=r"fastequiv\[tensorboard\]"):
        fe.read_loss_log(saved("", "events.out.tfevents.17.host"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("logger", ["CSVLogger", "TensorBoardLogger"])
def test_what_lightning_really_writes(tmp_path, logger):
    lightning = pytest.importorskip("lightning.pytorch")
    pytest.importorskip("tensorboard")
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.x = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            self.log("train_loss", self.x**2, on_step=True, on_epoch=True, batch_size=1)
            return self.x**2 / 20

        def validation_step(self, batch):
            self.log("val_loss", self.x**2, batch_size=1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        log_every_n_steps=5,
        logger=getattr(lightning.loggers, logger)(tmp_path),
        callbacks=[lightning.callbacks.LearningRateMonitor("step")],
        enable_checkpointing=False,
        enable_progress_bar=False,
    ).fit(Model(), torch.utils.data.DataLoader(range(10)), torch.utils.data.DataLoader([0]))
    curve = 0.99 ** (2 * np.arange(31))
    for column, count in ((None, 6), ("train_loss_epoch", 3), ("val_loss", 3)):
        log = fe.read_loss_log(tmp_path, column)
        truth = [
            curve[a : b + 1].mean() for a, b in zip(log.first_steps, log.last_steps, strict=True)
        ]
        np.testing.assert_allclose(log.losses, truth, rtol=1e-5)
        assert log.rates == pytest.approx([0.1] * count)


LONG = [f"{t},{1 / (t + 1):.8f},0.1" for t in range(5000)]
TABLES = {
    "plain": lines("step,loss,lr", LONG),
    "titled": lines("My run", "", "Step,Loss,LR", LONG[:4000], "", ",,", LONG[4000:]),
    "header again": lines("step,loss,lr", LONG[:4500], "step,loss,lr", LONG[4000:]),
    "nan and gaps": lines("step,loss,lr", LONG, "5000,,0.1", "5001,nan,0.1", "5002,inf,0.1"),
    "total": lines("step,loss,lr", LONG, "Total,9.1,500"),
    "spaces": lines("# step loss lr", LONG).replace(",", "  "),
    "decimal commas": lines("step,loss,lr", LONG).replace(",", ";").replace(".", ","),
    "labels": lines("step,loss,lr,split", (f"{row},{x}" for row in LONG for x in ("train", "val"))),
    "one column": lines(row.split(",")[1] for row in LONG),
    "spaces after commas": lines("step, loss, lr", (row.replace(",", ", ") for row in LONG)),
    "many empty lines": lines("step,loss,lr", LONG[:50], [""] * 999, LONG[50:], [""] * 999),
    "notes of two lines": lines("step,loss,lr,note", (f'{row},"x\n7,8,9"' for row in LONG)),
    "late rates": lines("step,loss,lr", (row[: row.rfind(",")] for row in LONG[:99]), LONG[99:]),
    "a bad cell": lines("step,loss,lr", LONG, "5000,oops,0.1"),
    "a wide row": lines("step,loss,lr", LONG, "5000,0,5,0.1"),
    "a reset": lines("step,loss,lr", "", LONG, "", "0,0.0002,0.1", "1,0.0002,0.1"),
    "lightning": WRITERS["lightning"],
    "mlflow": WRITERS["mlflow"],
}


@pytest.mark.parametrize("block", [300, 2**21])
@pytest.mark.parametrize("name", TABLES)
def test_a_long_table_reads_like_a_short_one(read, monkeypatch, name, block):
    def outcome():
        try:
            log = read(TABLES[name])
        except fe.InputError as error:
            return str(error)
        return str(log), log.steps.tolist(), log.losses.round(12).tolist(), str(log.rates)

    short = outcome()
    monkeypatch.setattr(containers, "_LONG", 0)
    monkeypatch.setattr(bulk, "_BLOCK", block)
    assert outcome() == short
    assert isinstance(short, str) == name.startswith("a ")


@pytest.mark.parametrize("name", ["run.csv", "metrics/loss", "events.out.tfevents.17.host"])
def test_a_file_over_the_limit_is_refused_unread(saved, name):
    path = saved(WRITERS["mlflow"], name)
    os.truncate(path, 3 * 10**9)
    with pytest.raises(fe.InputError, match="3,000,000,000 bytes"):
        fe.read_loss_log(path)


NAMES = ["step", "iter", "_step", "epoch", "batch", "loss", "val_loss", "lr", "split", "run", "x"]
CELLS = st.sampled_from(["0", "1", "2", "9", "19", "0.5", "-1", "nan", "", "val", "3/4", "1e30"])


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from(NAMES), min_size=1, max_size=4, unique=True),
    st.lists(st.lists(CELLS, min_size=4, max_size=4), min_size=1, max_size=5),
    st.booleans(),
    st.sampled_from([None, 1, 10]),
    st.sampled_from([None, True]),
)
def test_any_rows_give_ordered_windows_or_one_line(read, names, rows, printed, every, averaged):
    if printed:
        text = lines(" ".join(map(" ".join, zip(names, row, strict=False))) for row in rows)
    else:
        text = lines(",".join(names), (",".join(row[: len(names)]) for row in rows))
    try:
        log = read(text, every=every, averaged=averaged)
    except fe.InputError as error:
        outcome = "\n" not in str(error)
    else:
        bounds = np.column_stack([log.first_steps, log.steps, log.last_steps]).ravel()
        outcome = np.isfinite(log.losses).all() and (np.diff(bounds, prepend=0) >= 0).all()
        outcome &= (log.first_steps[1:] > log.last_steps[:-1]).all()
    assert outcome
