from pathlib import Path

import fastequiv as fe


def problem(size):
    return fe.Quadratic.power_law(size, float(Path("exponent.txt").read_text()))
