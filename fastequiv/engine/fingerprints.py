"""Tells users' functions apart by what they do."""

from typing import Any


def code_fingerprint(function: Any) -> str:
    """A digest of the function's code and of what that refers to."""
    from fastequiv.engine.jit.user_code import fingerprint  # which loads Numba

    return fingerprint(function)
