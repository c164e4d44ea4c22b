"""Reading a log

`read_loss_log` on a CSV file of steps, losses and rates, beside `pandas.read_csv`, which only loads
it. The resumed run repeats a hundredth of its steps and its header, and skips an update with a NaN.
"""

import numpy as np
import pytest

import fastequiv as fe
from bench.tools.measuring import Peer
from bench.tools.table import power

ROWS = 10**7
HEADER = "step,loss,lr\n"


def write_log(path, parts, skipped):
    with path.open("w") as file:
        for steps in parts:
            file.write(HEADER)
            for chunk in np.array_split(steps, 100):
                losses = np.where(chunk == skipped, np.nan, 1 + 1 / np.sqrt(chunk + 1))
                rows = zip(chunk.tolist(), losses.tolist(), strict=True)
                file.writelines(f"{step},{loss:.6f},0.1\n" for step, loss in rows)


@pytest.mark.filterwarnings("ignore:Columns .* have mixed types")
@pytest.mark.parametrize("resumed", [False, True], ids=["plain", "resumed"])
def test_read(measure, tmp_path, resumed):
    if not hasattr(fe, "LossLog"):
        pytest.skip("this version reads no rates and no restarts")
    path, steps = tmp_path / "log.csv", np.arange(ROWS)
    parts = [steps[: ROWS // 2 + ROWS // 100], steps[ROWS // 2 :]] if resumed else [steps]
    write_log(path, parts, skipped=ROWS // 4 if resumed else -1)

    def with_pandas():
        import pandas as pd

        return lambda: len(pd.read_csv(path))

    lines = sum(map(len, parts)) + len(parts) - 1
    measure(
        f"{power(ROWS)} rows" + (", resumed" if resumed else ""),
        lambda: fe.read_loss_log(path),
        answer=lambda log: [len(log.steps), log.steps[-1], log.losses[-1], log.rates[-1]],
        expected=[ROWS - resumed, ROWS - 1, 1 + ROWS**-0.5, 0.1],
        tolerance=1e-6,
        peers=[Peer("pandas", with_pandas, target=0.5, expected=lines)],
    )
    path.unlink()
