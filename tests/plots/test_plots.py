"""What a reader needs of a picture: its scales, its legend, and optimizers that stay apart."""

import itertools
import re

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.collections import QuadMesh
from matplotlib.colors import to_rgb
from matplotlib.contour import ContourSet

import fastequiv as fe
from fastequiv import plots
from fastequiv.display import number, rounded_apart
from fastequiv.families import two_directions
from fastequiv.reports.page import figure_of
from fastequiv.reports.sweep import sweep_sections
from fastequiv.sweeps.spec import Spec

ALPHAS, RATES = [0.005, 0.05, 0.5], [0.1, 1, 10]
RIVALS = [fe.SGD(), fe.SGD(momentum=0.912345678), fe.Adam()]
NAMES = ["SGD", "SGD(momentum=0.9123)", "Adam"]


def swept(over, optimizer=RIVALS[0], **options):
    return fe.sweep(two_directions, optimizer, 0.01, over=over, **options)


@pytest.fixture(scope="module")
def rivals():
    over = {"optimizer": RIVALS, "alpha": ALPHAS, "lr": RATES}
    return swept(over, reference=fe.SGD(0.1), max_steps=30_000)


def keys(ax):
    legends = filter(None, (one.get_legend() for one in ax.figure.axes))
    return [text.get_text() for legend in legends for text in legend.get_texts()]


def mesh(ax):
    return next(one for one in ax.collections if isinstance(one, QuadMesh))


def panels(ax):
    return [one for one in ax.figure.axes if one.get_label() != "<colorbar>"]


def ticks(axis):
    axis.figure.draw_without_rendering()
    low, high = axis.get_view_interval()
    shown = [*axis.get_major_ticks(), *axis.get_minor_ticks()]
    return [one.label1 for one in shown if low <= one.get_loc() <= high and one.label1.get_text()]


def assert_readable(ax):
    """The legend, the ticks, the labels and the title are on the page, and clear of each other."""
    texts = [*ticks(ax.xaxis), ax.xaxis.label, ax.yaxis.label, ax.title]
    boxes = [one.get_window_extent() for one in texts if one.get_text() and not one.get_rotation()]
    if ax.get_legend():
        boxes.append(ax.get_legend().get_window_extent())
        assert not boxes[-1].overlaps(ax.bbox)
        assert not boxes[-1].overlaps(ax.xaxis.get_tightbbox())
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.padded(1).contains(*at) for box in boxes for at in box.corners())
    assert ax.bbox.width > 0.4 * ax.figure.bbox.width / len(panels(ax))


@pytest.mark.parametrize(
    ("name", "optimizer"), [("momentum", fe.SGD(0.1)), ("beta2", fe.Adam(0.1)), ("ema", fe.SGD(1))]
)
@pytest.mark.parametrize("values", [[0, 0.9, 0.99, 0.999], np.linspace(0, 0.999, 40)])
def test_an_averages_axis_opens_up_near_one(name, optimizer, values):
    table = swept({name: values, "alpha": [0.1, 0.2]}, optimizer, max_steps=3000)
    for ax in plots.steps_map(table, name, "alpha"), plots.steps_against(table, name):
        low, high = ax.get_xlim()
        assert 0 <= low < 0.999 <= high < 1
        places = ax.transData.transform([(x, 1) for x in (0, 0.9, 0.99, 0.999)])[:, 0]
        assert np.diff(places) == pytest.approx(np.diff(places)[0])
        assert [one.get_text() for one in ticks(ax.xaxis)] == ["0", "0.9", "0.99", "0.999"]


@pytest.mark.parametrize("values", [[0.9], [0, 0.1], np.linspace(0.9, 0.91, 9), [0.5, 0.99999]])
def test_any_range_of_momenta_has_ticks_and_stays_below_one(values):
    ax = plots.steps_map(swept({"momentum": values, "lr": [0.1, 1]}), "momentum", "lr")
    assert 0 <= ax.get_xlim()[0] < ax.get_xlim()[1] < 1
    assert len(ticks(ax.xaxis)) >= min(len(values), 2)
    assert_readable(ax)


def test_a_zero_does_not_squeeze_a_logarithmic_axis():
    decays = [0, 1e-5, 1e-4, 1e-3, 1e-2]
    ax = plots.steps_against(swept({"weight_decay": decays}), "weight_decay")
    gaps = np.diff(ax.xaxis.get_transform().transform(np.array(decays)))
    assert gaps.min() > gaps.max() / 2


def test_grey_cells_and_bands_are_in_the_legend_just_when_they_are_drawn():
    table = swept({"alpha": ALPHAS, "lr": RATES}, fe.SGD(momentum=0.5), reference="same_lr")
    stable, band = table[table["lr"] < 10], "10th to 90th percentile"
    assert "no verdict" in keys(plots.validity_map(table, "alpha", "lr"))
    assert "no verdict" not in keys(plots.validity_map(stable, "alpha", "lr"))
    assert keys(plots.steps_map(table, "alpha", "lr")) == ["not reached"]
    assert keys(plots.steps_map(stable.iloc[1:], "alpha", "lr")) == ["not reached, or not swept"]
    for draw in plots.steps_against, plots.error_against:
        assert band in keys(draw(stable, "lr"))
        assert band not in keys(draw(stable[stable["alpha"] == 0.5], "lr"))
    assert "within 5%" in keys(plots.recovery(fe.SGD(0.1, 0.9, weight_decay=1e-4)))


@pytest.mark.parametrize(
    ("draw", "column"), [(plots.steps_map, "first"), (plots.validity_map, "startup_error")]
)
@pytest.mark.parametrize("has_axes", [False, True])
def test_each_optimizer_has_its_own_map(rivals, draw, column, has_axes):
    given = pyplot.subplots()[1] if has_axes else None
    ax = draw(rivals, "alpha", "lr", ax=given)
    assert given in (None, ax)
    assert [one.get_title() for one in panels(ax)] == NAMES
    expected = rivals[column].to_numpy(float, na_value=np.nan).reshape(3, 3, 3)
    for panel, own in zip(panels(ax), expected, strict=True):
        np.testing.assert_array_equal(mesh(panel).get_array().filled(np.nan), own.T)
    assert len({(mesh(one).norm.vmin, mesh(one).norm.vmax) for one in panels(ax)}) == 1


def test_each_optimizer_has_its_own_lines(rivals):
    table = rivals[rivals["lr"] == 0.1]
    ax = plots.steps_against(table, "alpha")
    assert keys(ax) == NAMES
    assert np.ravel([line.get_ydata() for line in ax.lines]).tolist() == table["first"].tolist()
    drawn = [one.lines[1].get_ydata() for one in panels(plots.error_against(table, "alpha"))]
    assert np.ravel(drawn).tolist() == table["startup_error"].tolist()
    adam = table[table["optimizer"] == "Adam"]
    assert keys(plots.error_against(adam, "alpha")) == ["steady", "startup"]
    assert "SGD: not reached" in keys(plots.steps_against(rivals[rivals["lr"] == 10], "alpha"))


def test_flags_and_schedules_make_different_optimizers():
    over = {"nesterov": [False, True], "schedule": [None, fe.schedules.warmup(9)], "lr": [0.1, 1]}
    assert len(keys(plots.steps_against(swept(over, fe.SGD(momentum=0.9)), "lr"))) == 4


def test_cells_that_do_not_get_there_do_not_make_a_median_look_fast():
    table = swept({"alpha": ALPHAS, "lr": [0.01, 1], "fast": [0.5]}, max_steps=5000)
    assert table["sustained"].count() == 4
    median = plots.steps_against(table, "lr").lines[0].get_ydata()
    np.testing.assert_array_equal(median, [np.nan, table["sustained"][1::2].median()])
    assert mesh(plots.steps_map(table, "lr", "fast")).get_array().mask.tolist() == [[True, False]]


@pytest.mark.parametrize("reference", ["", 'reference = "SGD(lr=0.1)"'])
def test_a_report_keeps_optimizers_apart(reference, tmp_path):
    path = tmp_path / "spec.toml"
    path.write_text(
        f'q = 0.01\n{reference}\n[problem]\nfamily = "two_directions"\n[over]\n'
        f'optimizer = ["sgd", "adam"]\nalpha = {ALPHAS}\nlr = [0.1, 1]'
    )
    options = {"reference": fe.SGD(0.1)} if reference else {}
    table = swept({"optimizer": ["sgd", "adam"], "alpha": ALPHAS, "lr": [0.1, 1]}, **options)
    summary, maps, *_ = sweep_sections(Spec(path).job, table)
    for name in "SGD", "Adam":
        own = table[table["optimizer"] == name]
        if reference:
            [row] = [row for row in summary.tables[0].rows if row[0] == f"startup for {name}"]
            assert row[4] == f"{own['startup_error'].median():.1%}"
        else:
            assert f"for {name} is {own['first'].median():,.0f}." in " ".join(summary.findings)
        figure = figure_of([next(one for one in maps.plots if f"for {name}" in one.caption)])
        assert name in figure.axes[0].get_title()


def test_a_maps_shades_darken_with_the_error_and_change_at_the_bounds():
    table = swept({"alpha": ALPHAS, "lr": RATES}, reference="same_lr", holds=0.1, fails=0.3)
    shade = mesh(plots.validity_map(table, "alpha", "lr")).to_rgba
    errors = np.array([0, 0.1, 0.1001, 0.2999, 0.3, 1000])
    greys = np.array([to_rgb(one) for one in shade(errors)]) @ [0.3, 0.59, 0.11]
    assert (np.diff(greys) < -0.05).all()


def test_a_maps_outline_follows_the_verdict_and_skips_specks():
    over = {"alpha": np.linspace(0.1, 0.5, 200), "lr": np.linspace(0.1, 1, 200), "slow": [0.1, 0.2]}
    table = swept(over, reference="same_lr")
    table["startup_error"] = np.where(table["lr"] < 0.5, 0.01, 0.2)
    table.loc[(table.index // 2) % 997 == 0, "startup_error"] = 0.01
    ax = plots.validity_map(table, "alpha", "lr")
    [outline] = [one for one in ax.collections if isinstance(one, ContourSet)]
    assert outline.get_paths()[0].vertices[:, 1] == pytest.approx(0.5, abs=0.01)
    assert keys(ax) == ["holds up to 5%"]
    assert ax.get_title() == "Where the startup prediction holds\n(median over slow)"


def test_numbers_are_rounded_but_stay_apart():
    values = [1 / 3, 0.1 + 0.2, 1234.5678, 1.23456789e-7, 0.9999912345, 0.0]
    assert list(map(number, values)) == ["0.3333", "0.3", "1235", "1.235e-07", "0.99999123", "0"]
    assert rounded_apart([fe.SGD(0.1234511), fe.SGD(0.1234522)]) == [
        "SGD(lr=0.123451)",
        "SGD(lr=0.123452)",
    ]


def test_long_names_and_many_lines_leave_a_plot_readable(rivals):
    long = fe.AdamW(1 / 81, (0.9, 0.95), weight_decay=0.1, schedule=fe.schedules.cosine(1000))
    many = [long, *(fe.SGD(lr) for lr in np.geomspace(0.01, 1, 6))]
    ax = plots.loss_against_steps(two_directions(), many, 100, 0.01)
    assert not re.search(r"\.\d{6}", " ".join(keys(ax)))
    assert_readable(ax)
    assert_readable(plots.steps_against(swept({"optimizer": many, "alpha": ALPHAS}), "optimizer"))
    assert_readable(plots.error_against(rivals, "optimizer"))
    for panel in panels(plots.validity_map(rivals, "alpha", "lr")):
        assert_readable(panel)


def test_a_legend_stays_on_a_figure_that_makes_no_room_for_it(rivals):
    ax = plots.steps_against(rivals, "lr", pyplot.subplots()[1])
    ax.figure.draw_without_rendering()
    assert all(ax.bbox.contains(*at) for at in ax.get_legend().get_window_extent().corners())


@pytest.mark.filterwarnings("error")
def test_maps_fit_a_tight_layout(rivals):
    for table in rivals, rivals[rivals["optimizer"] == "Adam"]:
        ax = pyplot.subplots(layout="tight", figsize=(11, 4))[1]
        assert_readable(plots.validity_map(table, "alpha", "lr", ax=ax))


def test_lines_differ_without_their_colours():
    from fastequiv.plots.errors import error_lines

    heavy, model = fe.SGD(0.1, 0.9, weight_decay=1e-3), fe.sphere.RandomGradients(8)
    traces = {f"seed {seed}": fe.sphere.simulate(model, heavy, 200, seed=seed) for seed in (0, 1)}
    for ax in (
        plots.loss_against_steps(two_directions(), [fe.SGD(n / 10) for n in range(1, 8)], 50),
        plots.simulated_series(traces),
        plots.schedule_angles(fe.sphere.check_schedule(heavy, steps=200), traces),
        error_lines(dict.fromkeys("ab", ([1, 2], {"steady": [0.1, 0.2]})), "h"),
    ):
        handles = ax.get_legend().legend_handles
        looks = {(str(one._unscaled_dash_pattern), one.get_marker()) for one in handles}
        assert len(looks) == len(handles) > 1


def test_batch_sizes_name_only_what_is_drawn():
    optimizers = {"plain": fe.SGD(), "decayed": fe.SGD(weight_decay=1)}
    study = fe.tune_batch_sizes(fe.Quadratic(1, optimum=3, noise=1), optimizers, [8, 9], 0.01)
    assert keys(plots.steps_against_batch_size(study)) == ["plain", "decayed: not reached"]
