"""How to write a benchmark.

A file `test_<group>.py` is a group, and a section of docs/performance.md. The first line of its
docstring is the section's heading, and the rest says what is measured. Each test is a row: it calls
the `measure` fixture once (`Measure.__call__` in tools/measuring.py lists the arguments).

    @pytest.mark.quick  # in the quick set: about a second, and no optional package
    def test_sum(measure):
        values = np.arange(10**6, dtype=float)
        measure(
            "Sum of 10⁶ numbers",
            values.sum,
            expected=math.fsum(values),
            tolerance=1e-12,
            peers=[Peer("Python", lambda: partial(sum, values.tolist()), target=10)],
        )

Import optional packages inside a peer's `prepare`, never at the top of a file.
"""

import pytest

from bench.tools.machine import describe_machine
from bench.tools.measuring import Measure
from bench.tools.table import rows_table


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Only the quick set, without peers.")
    parser.addoption("--no-peers", action="store_true", help="Time fastequiv alone.")


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: belongs to the quick set")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        slow = [item for item in items if not item.get_closest_marker("quick")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


_ROWS = pytest.StashKey[dict]()


@pytest.fixture
def measure(request, benchmark):
    config, module = request.config, request.module
    benchmark.group = module.__name__.rpartition(".")[2].removeprefix("test_")
    with_peers = not (config.getoption("--quick") or config.getoption("--no-peers"))
    yield Measure(benchmark, with_peers, config.pluginmanager.get_plugin("bench-worker"))
    if "seconds" in benchmark.extra_info:
        benchmark.extra_info["about"] = module.__doc__
        groups = config.stash.setdefault(_ROWS, {})
        groups.setdefault(benchmark.group, []).append(benchmark.extra_info)


def pytest_benchmark_update_machine_info(machine_info):
    machine_info["fastequiv"] = describe_machine(machine_info["cpu"])


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    for group, rows in config.stash.get(_ROWS, {}).items():
        terminalreporter.write_line(rows_table(group, rows).text() + "\n")
