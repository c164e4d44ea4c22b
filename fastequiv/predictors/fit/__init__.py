"""Predictions that first infer a problem from the reference's run, and then solve it."""
