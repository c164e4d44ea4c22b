"""Chooses a kernel for a question, feeds it, and spreads it over the cores."""
